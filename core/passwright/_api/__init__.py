"""The thin top layer: the only code in core that asks for standard passes, and only by name."""
