"""Accelerating a PyTorch function or module."""
