import os
import subprocess
import sys
import time

import pytest
from support import in_a_fresh_process

from gradmark.worker.meters.preemption import PreemptionClock


def beside_busy_programs(sleeps):
    """The step's corrected seconds, and those on the wall's clock."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    busy = [subprocess.Popen([sys.executable, "-Sc", "while True: pass"]) for _ in range(3)]
    try:
        clock, started, cpu = PreemptionClock(), time.perf_counter(), time.process_time()
        time.sleep(sleeps)
        while time.process_time() < cpu + 0.3 * (not sleeps):
            pass
        return (time.perf_counter() - started) * (1 - clock.share()), time.perf_counter() - started
    finally:
        for each in busy:
            each.kill()
            each.wait()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells")
def test_waiting_for_the_core_is_left_out_and_sleeping_is_not():
    seconds, wall = in_a_fresh_process(beside_busy_programs, 0)
    assert 0.2 < seconds < 0.8 * wall
    assert in_a_fresh_process(beside_busy_programs, 0.5)[0] > 0.45
