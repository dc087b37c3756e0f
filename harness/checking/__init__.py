"""Whether a result is right: finite differences of the problem itself, in float64."""
