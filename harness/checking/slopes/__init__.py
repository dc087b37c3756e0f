"""Slopes along random directions: those that a result claims, and those that differences find."""
