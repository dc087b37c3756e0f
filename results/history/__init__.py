"""Many runs, in the order of their commits: where each cell's figures changed."""
