"""Making up inputs that a model accepts, and that show faults."""
