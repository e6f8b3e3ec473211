"""The conversions of all operators."""

from passwright_standard.opset import arithmetic, attention, layout, modes, sampling
from passwright_standard.opset.source import Convert

CONVERSIONS = {
    **arithmetic.CONVERSIONS,
    **attention.CONVERSIONS,
    **layout.CONVERSIONS,
    **modes.CONVERSIONS,
    **sampling.CONVERSIONS,
}


def conversion_between(op_type: str, source: int, target: int) -> Convert | None:
    """The conversion of an operator, if its form or meaning differs between the two opsets."""
    conversion = CONVERSIONS.get(op_type)
    low, high = sorted((source, target))
    if conversion and any(low < version <= high for version in conversion.changed_in):
        return conversion.convert
    return None
