"""The chamfer distance, for a batch of two pairs of point clouds."""

import torch


def loss(moving, fixed):
    squares = ((moving.unsqueeze(2) - fixed.unsqueeze(1)) ** 2).sum(-1)
    return squares.min(1).values.mean() + squares.min(2).values.mean()


def arguments(count=768):
    torch.manual_seed(0)
    return torch.randn(2, count, 3), torch.randn(2, count, 3)
