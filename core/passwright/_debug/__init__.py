"""Finding the rewrite that is at fault, and explaining one that did not fire."""
