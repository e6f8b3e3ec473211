"""Making fixed sizes dynamic."""
