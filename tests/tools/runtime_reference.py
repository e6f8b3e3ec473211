"""Writes docs/runtime-faults.md from the tables of the runtimes' packs."""

import ast
import importlib
import inspect
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "runtime-faults.md"
RUNTIMES = {"openvino": "OpenVINO", "mnn": "MNN", "opencv": "OpenCV", "tract": "tract"}
INTRO = """# Faults of other runtimes

These are the nodes that each [runtime's target](runtimes.md) replaces, or else refuses.
`python tests/tools/runtime_reference.py` writes this page from each pack's `faults.py`, which has the
exact conditions.
"""


def reasons(code, blank):
    """The reason in each call of `need`, with `blank` for the parts that are computed."""
    for call in ast.walk(ast.parse(inspect.getsource(code))):
        if isinstance(call, ast.Call) and getattr(call.func, "id", "") == "need":
            parts = getattr(call.args[1], "values", [call.args[1]])
            yield "".join(part.value if isinstance(part, ast.Constant) else blank for part in parts)


def render():
    lines = [INTRO]
    for name, title in RUNTIMES.items():
        target = importlib.import_module(f"passwright_{name}").TARGET
        rows = {key: [reason] for key, reason in target.avoids.items()}
        for key, check in target.conditions.items():
            rows[key] = list(reasons(check, "node" if "|" in key else key))
        lines += [f"## {title}\n", "| Operators | Fault |", "|---|---|"]
        lines += [
            f"| {key.replace(' | ', ', ')} | {'. '.join(rows[key])} |" for key in sorted(rows)
        ]
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
