"""The generator of fused kernels. docs/fused.md follows one loss through its modules."""
