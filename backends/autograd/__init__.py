"""autograd: NumPy, traced anew at every call."""
