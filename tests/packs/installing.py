"""Real wheels, installed by pip into folders of their own, and programs that see them."""

import base64
import dataclasses
import hashlib
import json
import os
import shutil
import subprocess
import sys
import textwrap
import zipfile
from pathlib import Path

from support import ROOT

NPU_SOURCE = ROOT / "plugins" / "npu_example"

# The default passes remove the Identity and fold the bias, and the NPU pack fuses what is left.
MODEL = """
<ir_version: 10, opset_import: ["" : 21]>
g (float[N,1,4,4] x) => (float[N,1,2,2] y) <float[1,1,2,2] w = {1, -2, 3, -1}, float b = {0.5}>
{ t = Conv<strides = [2, 2]>(x, w)  u = Add(t, b)  v = Identity(u)  r = Relu(v)  y = Tanh(r) }
"""


def pip_install(folder, *packages):
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]
    Site().python("-m", "pip", "install", *offline, "--no-compile", "--target", folder, *packages)
    return Site((folder,))


def install_project(folder, source):
    """Build from a copy, since setuptools writes into the project's folder."""
    leftovers = shutil.ignore_patterns("build", "*.egg-info", "__pycache__")
    return pip_install(folder / "site", shutil.copytree(source, folder / "src", ignore=leftovers))


def wheel(folder, name, source, entry_points=None):
    """The distribution `pack-NAME`, with the one module `pack_NAME`, as the pack NAME."""
    info = f"pack_{name}-1.0.dist-info"
    files = {
        f"pack_{name}.py": textwrap.dedent(source),
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: pack-{name}\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": entry_points or f"[passwright]\n{name} = pack_{name}\n",
    }
    record = [f"{path},sha256={_digest(text)},{len(text.encode())}" for path, text in files.items()]
    files[f"{info}/RECORD"] = "\n".join([*record, f"{info}/RECORD,,\n"])
    path = folder / f"pack_{name}-1.0-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for member, text in files.items():
            archive.writestr(member, text)
    return path


def _digest(text):
    return base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")


@dataclasses.dataclass(frozen=True)
class Site:
    """Runs programs with these folders first on the import path."""

    folders: tuple[Path, ...] = ()

    def __add__(self, other):
        return Site(self.folders + other.folders)

    def python(self, *args, status=0, cwd=None, disable=""):
        path = [*map(str, self.folders), *filter(None, [os.environ.get("PYTHONPATH")])]
        settings = {"PYTHONPATH": os.pathsep.join(path), "PASSWRIGHT_DISABLE": disable}
        done = subprocess.run(
            [sys.executable, *map(str, args)],
            capture_output=True,
            cwd=cwd,
            encoding="utf-8",
            env=os.environ | settings | {"PYTHONUTF8": "1"},
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def passwright(self, *args, **options):
        return self.python("-c", "from _passwright_script import run; run()", *args, **options)

    def listed(self, command, **options):
        """What `list` or `packs` prints, by name."""
        records = json.loads(self.passwright(command, "--json", **options).stdout)
        return {record["name"]: record for record in records}
