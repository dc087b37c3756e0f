"""`gradmark.accelerate`: kernels put in place of the user's own code, in the user's process."""
