"""A run that is stopped loses nothing, and leaves nothing behind."""

import signal

import psutil
import pytest
from support import SQUARES, is_alive, wait_until

STALLS = """
import os, pathlib, subprocess

@squares.rule
def first(xp, x):
    return x @ x, 2 * x

@squares.rule
def second(xp, x):
    if len(x) == 2 and not os.path.exists("go"):
        child = subprocess.Popen(["sleep", "120"])
        pathlib.Path("stalled").touch()
        import ctypes
        ctypes.PyDLL(None).sleep(120)  # holds the GIL, as a Numba loop does
    return x @ x, 2 * x
"""


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_leaves_no_process_and_resumes(project, stop):
    project.write("p.py", SQUARES, STALLS)
    scratch = project.folder / "tmp"
    scratch.mkdir()
    command = "run --problem p.py --backend numpy-rule --quick --param n=1,2,3 --out r.jsonl"
    driver = project.start(command, {"TMPDIR": str(scratch)})
    wait_until((project.folder / "stalled").exists)
    family = psutil.Process(driver.pid).children(recursive=True)
    assert len(family) >= 3
    assert "another run is writing" in project.refusal("run --resume r.jsonl")

    driver.send_signal(stop)
    _, said = driver.communicate(timeout=60)
    wait_until(lambda: not any(map(is_alive, family)) and not any(scratch.iterdir()))
    if stop != signal.SIGKILL:
        assert driver.returncode == 130
        assert "bench run --resume r.jsonl" in said
    finished = project.lines("r.jsonl", "cell")
    assert [cell["params"]["n"] for cell in finished] == [1, 1]

    project.write("go", "")
    project.bench("run --resume r.jsonl")
    cells = project.lines("r.jsonl", "cell")
    assert cells[:2] == finished
    resumed = [(cell["params"]["n"], cell["status"]) for cell in cells[2:]]
    assert resumed == [(2, "ok"), (2, "ok"), (3, "ok"), (3, "ok")]


def test_a_race_cut_off_mid_line_is_run_again_whole(project):
    project.write("p.py", SQUARES)
    project.bench("check --problem p.py --backend autograd --param n=1,2 --out r.jsonl")
    record = project.folder / "r.jsonl"
    whole = record.read_bytes()
    record.write_bytes(whole[:-40])
    assert "cut off" in project.bench("check --resume r.jsonl").stderr
    assert record.read_bytes().count(b"\n") == whole.count(b"\n")
    identities = [
        (cell["params"]["n"], cell["backend"]) for cell in project.lines("r.jsonl", "cell")
    ]
    assert len(set(identities)) == 4

    finished = record.read_bytes()
    project.bench("check --resume r.jsonl --problem p.py")
    assert "other dtypes" in project.refusal("check --resume r.jsonl --dtype float32")
    assert "bench check --resume" in project.refusal("run --resume r.jsonl")
    assert "already exists" in project.refusal("check --problem p.py --out r.jsonl")
    assert record.read_bytes() == finished
