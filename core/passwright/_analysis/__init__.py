"""The state of one run: the model, its analyses, and the record of what was done."""
