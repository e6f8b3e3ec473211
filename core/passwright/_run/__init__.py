"""The state of one run: the model under edit, its legality, the journal and the report."""
