"""The functions that hold a device's share of a model."""

import onnx_ir as ir

PARTITION_DOMAIN = "passwright.partition"


def is_partition(item: ir.Node | ir.Function) -> bool:
    """Whether it is such a function, or the call of one."""
    return item.domain == PARTITION_DOMAIN
