"""What a cell's own worker can tell of its calls, without a reference."""
