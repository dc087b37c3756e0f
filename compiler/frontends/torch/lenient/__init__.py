"""Any PyTorch function as an array program, recorded while it runs on real tensors."""
