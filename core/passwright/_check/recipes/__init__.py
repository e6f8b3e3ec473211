"""For each kind of operator, how to choose operands and attributes that fit together."""
