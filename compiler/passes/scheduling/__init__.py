"""From the graph to loops: what shares a loop, what is computed before it, and what is kept."""
