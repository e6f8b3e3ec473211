"""The keywords in the headers of pass classes, such as `class Fold(Pass, stage="simplify")`."""

import weakref
from typing import Any

CLASS_KEYWORDS: weakref.WeakKeyDictionary[type, dict[str, Any]] = weakref.WeakKeyDictionary()
