"""The verdict on one value and its derivative, which the reference's worker gives."""
