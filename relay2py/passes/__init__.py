"""IR to IR, one file for each pass."""
