"""The clock of every measured time, budget and deadline.

Call it as `clock.now()`, and do not import the names, so that a test can set the time.
"""

import time

now = time.perf_counter
cpu_seconds = time.process_time  # of all this process's threads
