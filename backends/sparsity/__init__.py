"""Which entries of a Jacobian or a Hessian can be non-zero, and how few passes give them all."""
