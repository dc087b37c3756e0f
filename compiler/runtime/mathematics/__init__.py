"""Functions of a number or of a vector. `lookup.py` finds one by its operation's name."""

# Each imports only those before it, so that `bench derive` can paste them in this order.
MODULES = ("arithmetic", "elementary", "lookup")
