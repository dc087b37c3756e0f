"""The regression gate: two sides, measured against each other in one run."""
