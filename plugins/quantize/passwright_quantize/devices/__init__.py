"""Quantizing for a device that takes operators only in whole Q/DQ groups, of 8 or 16 bits."""
