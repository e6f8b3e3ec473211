"""Whether two models take and give the same things."""

from __future__ import annotations

import itertools

import onnx_ir as ir


def interface_change(first: ir.Model, second: ir.Model, *, any_float: bool = False) -> str | None:
    def described(model: ir.Model, side: str) -> list[str]:
        found = []
        for value in getattr(model.graph, side):
            if model.ir_version < 4 and side == "inputs" and value.is_initializer():
                continue
            is_float = (
                isinstance(value.type, ir.TensorType) and value.type.dtype.is_floating_point()
            )
            text = f"{value.name!r} {'float' if any_float and is_float else value.type}"
            if side == "inputs" and value.shape is not None:
                sizes = (str(d) if isinstance(d, int) and d >= 0 else "?" for d in value.shape)
                text += f"[{','.join(sizes)}]"
            found.append(text)
        return found

    for side in ("inputs", "outputs"):
        lists = described(first, side), described(second, side)
        for old, new in itertools.zip_longest(*lists, fillvalue="nothing"):
            if old != new:
                return f"among the {side}, {old} became {new}"
    return None
