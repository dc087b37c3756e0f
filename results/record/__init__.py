"""What a run holds, and the file that stores it."""
