"""What JAX's equations mean within `calls.keeping()`, where that differs."""
