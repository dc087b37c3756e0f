"""What a loop program's operations mean, as functions that emit LLVM instructions."""
