"""The real command, and Dask workers that are processes with a folder each, on loopback."""

import os
import signal
import subprocess
import sys

import pytest
from clusters import local_cluster
from support import wait_until

# It notes where it runs. Host a never ends a race, and no host the last until the test says so.
PROBLEM = """
import os, pathlib, signal
import numpy as np
import gradmark
from neighbour import FACTOR
from mypackage import OFFSET

def inputs(rng, n=1, extra="none"):
    host, diary = os.environ["GRADMARK_HOST"], pathlib.Path(os.environ["DIARY"])
    with diary.open("a") as file:
        print(n, host, __file__, file=file)
    if host == "a" or (n == 3 and not diary.with_name("go on").exists()):
        signal.pause()
    beside = float(pathlib.Path(__file__).with_name("beside.txt").read_text())
    more = float(pathlib.Path(extra).read_text()) + float(pathlib.Path("data/top.txt").read_text())
    return {"x": np.full(n, FACTOR * beside + OFFSET + more)}

@gradmark.problem(inputs, wrt="x")
def total(xp, x):
    return xp.sum(x * x)

@total.rule(using="numpy")
def by_hand(x):
    return x @ x, 2 * x
"""


class Workers:
    def __init__(self, address, folder):
        self.address, self.folder, self.processes = address, folder, []

    def add(self, host, **env):
        (self.folder / host).mkdir()
        options = "--host 127.0.0.1 --no-nanny --no-dashboard --dashboard-address 127.0.0.1:0"
        options += " --local-directory ."
        process = subprocess.Popen(
            [sys.executable, "-m", "dask", "worker", self.address, *options.split()],
            cwd=self.folder / host,
            env=os.environ | {"GRADMARK_HOST": host, "DIARY": str(self.folder / "diary"), **env},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        self.processes.append(process)
        return process

    def diary(self):
        path = self.folder / "diary"
        return [line.split() for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def races_begun_on(self, host):
        return {n for n, where, _ in self.diary() if where == host}


@pytest.fixture
def cluster():
    with local_cluster() as made:
        yield made


@pytest.fixture
def workers(cluster, tmp_path_factory):
    made = Workers(cluster.scheduler_address, tmp_path_factory.mktemp("workers"))
    yield made
    for process in made.processes:
        process.kill()
        process.wait()


def test_a_sweep_survives_a_workers_death_and_a_stop(project, cluster, workers, tmp_path_factory):
    project.write("pyproject.toml", '[tool.gradmark]\nfiles = ["bench/*.txt", "data"]')
    project.write("bench/p.py", PROBLEM)
    project.write("bench/neighbour.py", "FACTOR = 2")
    project.write("bench/beside.txt", "3")
    project.write("src/mypackage/__init__.py", "OFFSET = 1")
    project.write("data/top.txt", "1")
    extra = tmp_path_factory.mktemp("elsewhere") / "extra.txt"
    extra.write_text("2")
    fake = project.write("old/numba-0.1.dist-info/METADATA", "Name: numba\nVersion: 0.1\n")
    doomed = workers.add("a", PYTHONPATH=str(fake.parent.parent))
    workers.add("b")
    wait_until(lambda: len(cluster.scheduler.workers) == 2)

    on_cluster = f"--scheduler {workers.address}"
    sweep = f"--param n=1,2,3 --param extra={extra}"
    run = project.start(
        f"check --problem bench/p.py --backend numpy {sweep} {on_cluster} --out r.jsonl"
    )
    wait_until(lambda: workers.races_begun_on("a"))
    doomed.kill()
    said = ""
    while "is gone: its race runs again" not in said:
        line = run.stderr.readline()
        assert line, said
        said += line
    wait_until(lambda: len(workers.races_begun_on("b")) >= 2)
    run.send_signal(signal.SIGINT)
    said += run.stderr.read()
    shown, _ = run.communicate(timeout=60)
    assert run.returncode == 130, said
    assert "a has other libraries than this client: numba: " in said
    assert f"--resume r.jsonl {on_cluster}" in said
    assert ", on b" in " ".join(shown.split())
    assert 0 < len(project.lines("r.jsonl", "cell")) < 3

    (workers.folder / "go on").touch()
    project.bench(f"check --resume r.jsonl {on_cluster}")
    cells = project.lines("r.jsonl", "cell")
    assert sorted(cell["params"]["n"] for cell in cells) == [1, 2, 3]
    for cell in cells:
        assert (cell["status"], cell["value"]) == ("ok", 100 * cell["params"]["n"])
        assert cell["params"]["extra"] == str(extra)
        assert cell["host"] == "b"
    assert all(file.startswith(str(workers.folder)) for *_, file in workers.diary())
    assert not list(workers.folder.glob("b/**/gradmark-*"))
