"""What can be known about a model without running it: shapes and constant values."""
