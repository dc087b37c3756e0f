"""Without what only Linux has: affinity, /proc, control groups and memray."""

from support import SQUARES

# Python runs this first, in the driver and in every worker. psutil has its own code for a Mac.
AS_ON_A_MAC = """
import os, sys
del os.sched_getaffinity, os.sched_setaffinity
sys.modules["memray"] = None

def refuse(event, arguments):
    if event == "open" and str(arguments[0]).startswith(("/proc/cpuinfo", "/sys/fs/cgroup")):
        raise FileNotFoundError(2, "No such file or directory")
    if event == "os.fork":
        raise AssertionError("forked")

sys.addaudithook(refuse)
"""


def test_a_run_falls_back_and_says_how_it_measured(project):
    project.write("mac/sitecustomize.py", AS_ON_A_MAC)
    project.write("p.py", SQUARES)
    found = project.json(
        "run --problem p.py --backend autograd-reverse --param n=2e6 --quick",
        env={"PYTHONPATH": str(project.folder / "mac")},
    )
    [cell], [environment] = found["cells"], found["run"]["environments"]
    assert (cell["status"], cell["memory_method"]) == ("ok", "rss (coarse)")
    assert cell["time_s"] > 0
    assert cell["peak_bytes"] >= 0.9 * 16e6  # the gradient itself
    assert environment["cpu"] and environment["cores"]
