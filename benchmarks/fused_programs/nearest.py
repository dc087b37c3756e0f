"""The distance from each point of one cloud to the nearest of another, and back, in PyTorch."""

import torch


def loss(moving, fixed):
    squares = (moving.unsqueeze(1) - fixed).square().sum(-1)
    return sum(squares.min(axis).values.mean() for axis in (0, 1))


def arguments():
    generator = torch.Generator().manual_seed(0)
    return torch.rand(1000, 3, generator=generator), torch.rand(1200, 3, generator=generator)
