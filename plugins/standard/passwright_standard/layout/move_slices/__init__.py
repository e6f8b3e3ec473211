"""Computing only the rows that a Slice or Gather reads."""
