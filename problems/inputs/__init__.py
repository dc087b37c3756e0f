"""A problem's inputs: their values, their nesting, and the files that they are read from."""
