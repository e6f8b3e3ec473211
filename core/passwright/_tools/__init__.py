"""Looking at models: what one holds, how two differ, and which is faster."""
