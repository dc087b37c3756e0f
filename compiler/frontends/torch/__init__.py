"""From a PyTorch function or module to an array program."""
