"""Where a family is installed: in the user's environment, or in one that is laid over it."""
