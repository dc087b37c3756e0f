"""The loop program: loops, loads, stores and arithmetic on numbers or vectors."""
