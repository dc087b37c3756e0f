"""Whatever befalls a worker becomes its cell's row, and the run goes on."""

import time
from pathlib import Path

from support import SQUARES

import gradmark
from gradmark import clock as gradmarks_clock
from gradmark.processes import worker_process

FAULTS = """
import ctypes, os, sys

@squares.rule
def raises(xp, x):
    raise ValueError("[bold]no[/bold] \\x1b[2J")

@squares.rule
def hangs(xp, x):
    while True: open("hanging", "w").close()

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


def test_every_fault_is_a_row_and_the_run_goes_on(forking, monkeypatch):
    def now():
        """The time is up as soon as a rule hangs, however slow the machine is."""
        return time.monotonic() + (1e6 if (forking.folder / "hanging").exists() else 0)

    monkeypatch.setattr(gradmarks_clock, "now", now)
    monkeypatch.setattr(worker_process, "STACK_WAIT_S", 60)
    source = forking.write("p.py", SQUARES, FAULTS, "print('at import')").read_text().splitlines()
    shown = forking.bench(
        "run --problem p.py --backend numpy-rule --max-memory 400MiB --out r.jsonl", 1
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
        ("hangs", "hanging"),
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


def test_a_timeout_alone_is_no_finding_and_sampling_causes_none(project, clock):
    project.write(
        "p.py",
        SQUARES,
        """
        import time
        squares.rule(name="hangs")(lambda xp, x: time.sleep(99))
        squares.rule(name="slow")(lambda xp, x: time.sleep(0.15) or (x @ x, 2 * x))
        """,
    )
    cells = project.by("variant", "run --problem p.py --backend numpy-rule --timeout 8")
    assert (cells["hangs"]["status"], cells["slow"]["status"]) == ("timeout", "ok")


def test_inputs_that_raise_fail_their_own_race_alone(project):
    project.write("p.py", SQUARES)
    cells = project.cells("check --problem p.py --backend autograd-reverse --param n=-1,2", 1)
    assert [cell["status"] for cell in cells] == ["error", "ok"]
    assert "p.py:6" in cells[0]["reason"]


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


CUT_SHORT = """
import os
import gradmark

@gradmark.problem(lambda rng: {"x": rng.normal(size=2)}, wrt="x")
def raising(xp, x):
    raise ValueError("x " * 68 + os.environ["PHRASE"] + " y" * 200)

@raising.variant
def exiting(xp, x):
    print("x " * 92 + os.environ["PHRASE"], flush=True)
    os._exit(1)
"""


def test_no_part_of_a_given_value_is_kept_where_a_message_is_cut_short(forking, monkeypatch):
    forking.write("p.py", CUT_SHORT)
    forking.lend_setup(monkeypatch)
    monkeypatch.chdir(forking.folder)
    env = {"PHRASE": "hunter2abcdefghijkl9876"}
    run = gradmark.run("p.py", "autograd-reverse", env=env, progress=False)
    assert sorted(cell.status for cell in run.cells) == ["crashed", "error"]
    assert all("$PHRASE" in cell.reason for cell in run.cells)
    assert "hunter2" not in Path(run.path).read_text()
