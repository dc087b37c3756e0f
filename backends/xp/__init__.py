"""`xp`: the NumPy names and the transforms that every framework offers."""
