"""Rules, custom operators, and the engine that applies them safely."""
