"""The verdict on the state that a training step leaves."""
