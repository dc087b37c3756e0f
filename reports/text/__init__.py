"""Tables and sentences, for the terminal and for other text formats."""
