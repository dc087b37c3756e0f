"""`bench install`: making, upgrading and removing a family's own environment, with uv."""
