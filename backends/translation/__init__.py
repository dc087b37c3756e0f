"""A function that was written for one framework, printed as Python source on `xp`."""
