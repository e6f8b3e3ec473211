"""The registry of passes, and the packs that fill it."""
