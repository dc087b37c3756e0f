"""PyTorch: eager or compiled in reverse mode, and `torch.func` in forward mode."""
