"""Keeping the lengths of long axes out of a kernel."""
