"""What a function reads besides its arrays, and a quick test that it is still the same.

`watching` runs the function under a profile hook. `recording` notes which code ran, and `uses`
reads from its bytecode which names it follows. `walking` follows those names through the objects,
and writes the comparisons of a `snapshot`. `journal` tells what the run changed, and undoes it.
"""
