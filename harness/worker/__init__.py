"""The process that imports a framework and a user's code, and does as the driver asks."""
