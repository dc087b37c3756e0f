"""The steps from an array program to a loop program."""
