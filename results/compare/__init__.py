"""A base against a head: which cells match, and the verdict on each pair."""
