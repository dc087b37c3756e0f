"""From a schedule of the graph to the loop program."""
