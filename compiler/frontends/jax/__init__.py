"""From a JAX function to an array program."""
