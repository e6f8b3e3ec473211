"""Graphs: walking them, editing them safely, and what their operators are like."""
