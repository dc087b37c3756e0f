"""What each ATen operation means, value and gradient, in tensors of the array program."""
