"""A first call is not charged for the time in which another program had its core."""

import os
import sys
import threading
from pathlib import Path

import pytest

from gradmark.worker.meters import preemption

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells")


def write_proc(folder, waited_s, busy_s):
    """As proc(5) and the scheduler's sched-stats page describe them, for one thread on core 1."""
    thread = folder / "self/task/7"
    thread.mkdir(parents=True, exist_ok=True)
    (thread / "schedstat").write_text(f"123 {round(waited_s * 1e9)} 45\n")
    half = round(busy_s * os.sysconf("SC_CLK_TCK") / 2)
    (folder / "stat").write_text(f"cpu 9 9 9 9\ncpu0 9 9 9 9\ncpu1 {half} 0 {half} 777\nintr 1\n")


@pytest.mark.parametrize(
    ("cores", "ran_s", "waited_s", "others_s", "share"),
    [
        pytest.param({1}, 1, 3, 3, 0.75, id="beside three busy programs"),
        pytest.param({1}, 0, 0, 4, 0, id="asleep while others run"),
        pytest.param({1}, 4, 4, 0, 0, id="its threads wait for each other"),
        pytest.param({0, 1}, 1, 3, 3, 0, id="with several cores"),
    ],
)
def test_only_waiting_for_another_program_is_left_out(
    tmp_path, monkeypatch, clock, cores, ran_s, waited_s, others_s, share
):
    monkeypatch.setattr(preemption, "PROC", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: cores)
    clock.cpu_share = ran_s / 4
    write_proc(tmp_path, waited_s=10, busy_s=100)
    started = preemption.PreemptionClock()
    clock.advance(4)
    write_proc(tmp_path, 10 + waited_s, 100 + ran_s + others_s)
    assert started.share() == pytest.approx(share, abs=1e-6)


def test_it_reads_the_files_of_this_machine(monkeypatch, clock):
    core = min(os.sched_getaffinity(0))
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {core})
    assert preemption._others_cpu_s() != 0
    if Path("/proc/self/schedstat").exists():
        assert str(threading.get_native_id()) in preemption._waits()
