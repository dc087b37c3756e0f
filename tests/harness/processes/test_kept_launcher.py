"""A Python program's calls share their fork servers, for as long as that changes nothing."""

import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from support import SMALL, SQUARES, is_alive, wait_until

import gradmark
from gradmark import api
from gradmark.measuring import Setup
from gradmark.processes import kept_launcher as keeping
from gradmark.processes.environment import WorkerEnvironment
from gradmark.processes.kept_launcher import close_idle_launcher, kept_launcher
from gradmark.processes.launcher import WorkerSpec
from gradmark.processes.pool import WorkerPool

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers fork on Linux alone")


@pytest.fixture(autouse=True)
def program(installed, monkeypatch):
    """Its fork servers import `site/sitecustomize.py`, and the library that that names."""
    installed.write("site/sitecustomize.py", "import library")
    installed.write("site/library.py", "VERSION = 1")
    monkeypatch.setenv("PYTHONPATH", str(installed.folder / "site"))
    monkeypatch.chdir(installed.folder)
    close_idle_launcher()
    yield installed
    close_idle_launcher()


def server_of_a_call():
    with kept_launcher() as launcher, closing(WorkerPool(60, None, 0, launcher)) as pool:
        pool.start_worker(WorkerSpec(WorkerEnvironment()))
        [server] = launcher.servers
        return psutil.Process(server.pid)


def test_calls_share_servers_and_leave_nothing_else_and_see_an_edited_file(program, monkeypatch):
    monkeypatch.setattr(api, "Setup", lambda launcher: Setup(SMALL, launcher))

    def call(factor):
        program.write("helper.py", f"FACTOR = {factor}")
        source = SQUARES.replace("xp.sum(x * x)", "__import__('helper').FACTOR + 0 * xp.sum(x)")
        program.write("p.py", source)
        [cell] = gradmark.run("p.py", "autograd-reverse", progress=False).cells
        with kept_launcher() as launcher:
            left = sorted(launcher.scratch.rglob("*")), psutil.Process().children(recursive=True)
            return cell, left, max(server.preload_s for server in launcher.servers)

    first, left, import_s = call(1)
    with pytest.raises(gradmark.UsageError):
        gradmark.run("absent.py")
    second, left_later, _ = call(2)
    assert (first.value, second.value) == (1, 2)
    assert left_later == left
    assert second.startup_s > import_s > 0


def test_a_change_that_a_new_server_would_see_ends_the_old_one(program, monkeypatch):
    changes = {
        "a variable": lambda: monkeypatch.setenv("ANYTHING", "1"),
        "the folder": lambda: monkeypatch.chdir(program.folder / "site"),
        "an imported file": lambda: program.write("site/library.py", "VERSION = 22"),
        "a new package": lambda: program.write("site/new-1.0.dist-info/METADATA", ""),
    }
    old = server_of_a_call()
    assert server_of_a_call() == old
    for name, change in changes.items():
        change()
        new = server_of_a_call()
        assert new != old and not is_alive(old), name
        old = new


def test_an_interrupt_a_dead_server_and_idleness_each_leave_the_next_call_working(monkeypatch):
    interrupted = server_of_a_call()
    with pytest.raises(KeyboardInterrupt), kept_launcher():
        raise KeyboardInterrupt
    assert not is_alive(interrupted)
    server_of_a_call().kill()
    monkeypatch.setattr(keeping, "IDLE_S", 0)
    with kept_launcher() as launcher, closing(WorkerPool(60, None, 0, launcher)) as pool:
        wait_until(lambda: not launcher.servers)
        pool.start_worker(WorkerSpec(WorkerEnvironment()))
        idle = psutil.Process(launcher.servers[0].pid)
    wait_until(lambda: not is_alive(idle) and not launcher.scratch.exists())


def test_a_launcher_is_lent_to_one_caller_at_a_time():
    server = server_of_a_call()
    with kept_launcher() as one, kept_launcher() as other:
        assert ([it.pid for it in one.servers], other.servers) == ([server.pid], [])


FORKS = """
import os, sys
from gradmark.processes.environment import WorkerEnvironment
from gradmark.processes.kept_launcher import kept_launcher
from gradmark.processes.launcher import SERVER_LIMITS, WorkerSpec

with kept_launcher() as launcher:
    launcher.start(WorkerSpec(WorkerEnvironment()), launcher.scratch, SERVER_LIMITS, []).close()
if os.fork() == 0:
    with kept_launcher() as childs:
        sys.exit(childs is launcher)
assert os.wait()[1] == 0 and launcher.is_up_to_date()
if os.fork():
    print(launcher.servers[0].pid, launcher.scratch, flush=True)
sys.stdin.read()
"""


def test_a_fork_shares_no_server_and_keeps_none_alive_once_the_program_is_killed():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", FORKS], **pipes) as program:
        pid, scratch = program.stdout.readline().split()
        server = psutil.Process(int(pid))
        program.kill()
        wait_until(lambda: not is_alive(server) and not Path(scratch).exists())


def test_a_launcher_that_is_closed_holds_no_connection_to_its_servers():
    before = psutil.Process().num_fds()
    server_of_a_call()
    with kept_launcher() as launcher:
        assert launcher.servers
    close_idle_launcher()
    assert psutil.Process().num_fds() <= before
