"""The reference: the problem's own function in float64, at the timed inputs and at others."""
