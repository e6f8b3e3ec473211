"""The functions that hold a device's share of a model."""

import re

import onnx_ir as ir

PARTITION_DOMAIN = "passwright.partition"


def is_partition(item: ir.Node | ir.Function) -> bool:
    """Whether it is such a function, or the call of one."""
    return item.domain == PARTITION_DOMAIN


def partition_stem(device: str) -> str:
    """A device's functions are named by this, an underscore and a number."""
    return re.sub(r"\W", "_", device)


def is_partition_of(node: ir.Node, device: str | None) -> bool:
    """Whether it calls a function of this device, and not of an earlier run's other device."""
    return is_partition(node) and node.op_type.rpartition("_")[0] == partition_stem(device or "")
