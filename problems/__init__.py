"""What a problem is, how one is loaded, and the built-in problems."""
