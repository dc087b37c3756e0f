"""Index expressions, the form between the two programs, in which gradients are taken."""
