"""One run of a PyTorch function, as a list of calls that can be made again."""
