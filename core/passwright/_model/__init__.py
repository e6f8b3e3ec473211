"""Model files and graph edits."""
