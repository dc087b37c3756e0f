"""What a run leaves behind: cells, the store, and the statistics read from them."""
