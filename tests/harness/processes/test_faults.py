"""Faults are rows, and a run that is stopped loses nothing and leaves nothing behind."""

import signal

import psutil
import pytest
from support import SQUARES, wait_until

FAULTS = """
import ctypes, os, sys, time

@squares.rule
def raises(xp, x):
    raise ValueError("[bold]no[/bold] \\x1b[2J")

@squares.rule
def hangs(xp, x):
    while True: pass

@squares.rule
def segfaults(xp, x):
    ctypes.string_at(0)

@squares.rule
def hogs(xp, x):
    hoard = []
    while True: hoard.append(np.ones(1 << 21))

@squares.rule
def asks_too_much(xp, x):
    np.empty(1 << 50)

@squares.rule
def exits(xp, x):
    sys.exit(0)

@squares.rule
def vanishes(xp, x):
    os._exit(3)

@squares.rule
def prints(xp, x):
    print('{"kind": "cell"}')
    os.write(1, b"\\xff"), os.write(2, b"noise")
    return x @ x, 2 * x
"""


def test_every_fault_is_a_row_and_the_run_goes_on(forking):
    source = forking.write("p.py", SQUARES, FAULTS, "print('at import')").read_text().splitlines()
    shown = forking.bench(
        "run --problem p.py --backend numpy-rule --timeout 4 --max-memory 400MiB --out r.jsonl", 1
    )
    cells = {cell["variant"]: cell for cell in forking.lines("r.jsonl", "cell")}
    assert {name: cell["status"] for name, cell in cells.items()} == {
        "raises": "error",
        "hangs": "timeout",
        "segfaults": "crashed",
        "hogs": "oom",
        "asks_too_much": "oom",
        "exits": "error",
        "vanishes": "crashed",
        "prints": "ok",
    }
    for name, code in [
        ("raises", "raise ValueError"),
        ("hangs", "while True: pass"),
        ("segfaults", "string_at"),
        ("hogs", "hoard.append"),
    ]:
        line = next(number for number, text in enumerate(source, 1) if code in text)
        assert f"p.py:{line}:" in cells[name]["reason"]
        assert cells[name]["time_s"] is None
    assert "after printing: at import" in cells["vanishes"]["reason"]
    assert "SIGSEGV" in cells["segfaults"]["reason"]
    assert any("prints" in note for note in cells["prints"]["notes"])
    assert "[bold]no[/bold]" in shown.stdout
    assert not any(noise in shown.stdout + shown.stderr for noise in ("\x1b", "noise"))


def test_a_timeout_alone_is_no_finding_and_sampling_causes_none(forking):
    forking.write(
        "p.py",
        SQUARES,
        """
        import time
        squares.rule(name="hangs")(lambda xp, x: time.sleep(99))
        squares.rule(name="slow")(lambda xp, x: time.sleep(0.15) or (x @ x, 2 * x))
        """,
    )
    cells = forking.by("variant", "run --problem p.py --backend numpy-rule --timeout 8")
    assert (cells["hangs"]["status"], cells["slow"]["status"]) == ("timeout", "ok")


def test_inputs_that_raise_fail_their_own_race_alone(forking):
    forking.write("p.py", SQUARES)
    cells = forking.cells("check --problem p.py --backend autograd-reverse --param n=-1,2", 1)
    assert [cell["status"] for cell in cells] == ["error", "ok"]
    assert "p.py:6" in cells[0]["reason"]


STALLS = """
import os, pathlib, subprocess, sys, time

@squares.rule
def first(xp, x):
    return x @ x, 2 * x

@squares.rule
def second(xp, x):
    if len(x) == 2 and not os.path.exists("go"):
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(120)"])
        pathlib.Path("stalled").touch()
        import ctypes
        ctypes.PyDLL(None).sleep(120)  # holds the GIL, as a Numba loop does
    return x @ x, 2 * x
"""


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_leaves_no_process_and_resumes(forking, stop):
    forking.write("p.py", SQUARES, STALLS)
    scratch = forking.folder / "tmp"
    scratch.mkdir()
    command = "run --problem p.py --backend numpy-rule --param n=1,2,3 --out r.jsonl"
    driver = forking.start(command, {"TMPDIR": str(scratch)})
    wait_until((forking.folder / "stalled").exists)
    family = psutil.Process(driver.pid).children(recursive=True)
    assert len(family) >= 3
    assert "another run is writing" in forking.refusal("run --resume r.jsonl")

    driver.send_signal(stop)
    _, said = driver.communicate(timeout=30)
    wait_until(lambda: not any(map(is_alive, family)) and not any(scratch.iterdir()), seconds=10)
    if stop != signal.SIGKILL:
        assert driver.returncode == 130
        assert "bench run --resume r.jsonl" in said
    finished = forking.lines("r.jsonl", "cell")
    assert [cell["params"]["n"] for cell in finished] == [1, 1]

    forking.write("go", "")
    forking.bench("run --resume r.jsonl")
    cells = forking.lines("r.jsonl", "cell")
    assert cells[:2] == finished
    assert [(cell["params"]["n"], cell["status"]) for cell in cells[2:]] == [(2, "ok")] * 2 + [
        (3, "ok")
    ] * 2


def test_a_race_cut_off_mid_line_is_run_again_whole(forking):
    forking.write("p.py", SQUARES)
    forking.bench("check --problem p.py --backend autograd --param n=1,2 --out r.jsonl")
    record = forking.folder / "r.jsonl"
    whole = record.read_bytes()
    record.write_bytes(whole[:-40])
    assert "cut off" in forking.bench("check --resume r.jsonl").stderr
    assert record.read_bytes().count(b"\n") == whole.count(b"\n")
    identities = [
        (cell["params"]["n"], cell["backend"]) for cell in forking.lines("r.jsonl", "cell")
    ]
    assert len(set(identities)) == 4

    finished = record.read_bytes()
    forking.bench("check --resume r.jsonl --problem p.py")
    assert "other dtypes" in forking.refusal("check --resume r.jsonl --dtype float32")
    assert "bench check --resume" in forking.refusal("run --resume r.jsonl")
    assert "already exists" in forking.refusal("check --problem p.py --out r.jsonl")
    assert record.read_bytes() == finished


def test_a_function_that_dies_alone_costs_its_rule_only_the_ratio(forking):
    forking.write(
        "p.py",
        SQUARES,
        """
        @squares.rule
        def by_hand(xp, x):
            return x @ x, 2 * x

        @squares.rule(op="value")
        def dies(xp, x):
            __import__("os").abort()
        """,
    )
    [cell] = forking.cells("run --problem p.py --backend numpy")
    assert (cell["status"], cell["value_time_s"]) == ("ok", None)
    assert cell["time_s"] > 0
    assert "the function alone fails: killed by SIGABRT" in " ".join(cell["notes"])
