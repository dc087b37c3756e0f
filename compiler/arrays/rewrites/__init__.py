"""Rewrites of an array program that keep its values and gradients."""
