"""Targets: what each one states, and what several of them mean together."""
