"""JAX: jitted or eager, in reverse or forward mode."""
