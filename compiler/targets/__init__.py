"""From a loop program to machine code, or to Python source."""
