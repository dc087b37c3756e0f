"""What a worker measures a call with."""
