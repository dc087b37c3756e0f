"""From the array program to the graph: each tensor becomes the expression for an entry of it."""
