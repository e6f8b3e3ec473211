"""Writes the standard pack's table of onnxruntime's CPU kernels, from the installed release.

Run this file after upgrading onnxruntime.
"""

import collections
import json
from pathlib import Path

import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as state

import passwright_standard.opset

PATH = Path(passwright_standard.opset.__file__).with_name("kernels.json")
RELEASE = ".".join(onnxruntime.__version__.split(".")[:2])
_OPEN_ENDED = 2**31 - 1


def _serves(kernel, version):
    """A kernel with no last version serves only its first, as in onnxruntime's own look-up."""
    first, last = kernel.version_range
    return first == version or first < version <= last < _OPEN_ENDED


def _element_types(types):
    return {each[len("tensor(") : -1] for each in types if each.startswith("tensor(")}


def table():
    """For each version of each operator, the element types that its type variables can have."""
    versions = collections.defaultdict(set)
    for schema in state.get_all_operator_schema():
        if not schema.domain:
            versions[schema.name].add(schema.since_version)
    kernels = collections.defaultdict(dict)
    for kernel in state.get_all_opkernel_def():
        if not kernel.domain and kernel.provider == "CPUExecutionProvider":
            for version in (v for v in versions[kernel.op_name] if _serves(kernel, v)):
                variables = kernels[kernel.op_name].setdefault(version, {})
                for variable, types in kernel.type_constraints.items():
                    variables.setdefault(variable, set()).update(_element_types(types))
    return {
        "onnxruntime": RELEASE,
        "newest_opset": max(max(each) for each in versions.values() if each),
        "kernels": {
            name: {
                str(version): {key: " ".join(sorted(types)) for key, types in sorted(found.items())}
                for version, found in sorted(by_version.items())
            }
            for name, by_version in sorted(kernels.items())
        },
    }


def text():
    """The table as JSON, with one operator on each line."""
    head = table()
    rows = [f"{json.dumps(name)}: {json.dumps(row)}" for name, row in head.pop("kernels").items()]
    return json.dumps(head)[:-1] + ', "kernels": {\n' + ",\n".join(rows) + "\n}}\n"


if __name__ == "__main__":
    PATH.write_text(text(), encoding="utf-8")
