"""`passwright check`: testing rules on models that are generated from their own patterns."""
