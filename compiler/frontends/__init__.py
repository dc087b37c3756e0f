"""From a framework's function to an array program."""
