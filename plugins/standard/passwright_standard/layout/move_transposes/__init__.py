"""Moving Transposes through regions, by letting the nodes compute on reordered axes."""
