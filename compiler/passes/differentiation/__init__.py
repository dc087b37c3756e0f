"""Reverse mode on the graph. A cotangent is an expression like any other, so there is no tape."""
