"""The worker's side of `bench gradbench`."""
