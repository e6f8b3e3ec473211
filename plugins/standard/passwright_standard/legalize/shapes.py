"""Operators that change or read only a shape."""

from passwright import Builder, Value, rule, shape
from passwright_standard._common.views import constant_target


@rule("y = (Flatten | Squeeze | Unsqueeze | Identity)(x, *_, **_)")
def view_as_reshape(op: Builder, x: Value, y: Value) -> Value:
    """Flatten, Squeeze, Unsqueeze or Identity → Reshape to a constant target"""
    return op.Reshape(x, constant_target(shape(x), shape(y)))


DECOMPOSITIONS = [view_as_reshape]
