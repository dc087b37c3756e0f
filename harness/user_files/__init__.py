"""Which of the user's files go to a gate's base or to a cluster, and which were missed there."""
