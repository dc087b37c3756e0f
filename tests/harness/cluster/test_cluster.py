"""A real Dask scheduler and workers on loopback. Each worker has a folder of its own."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import distributed
import pytest
from repositories import GATE, KERNEL, LENIENT, commit, make_repository
from repositories import PROBLEM as PLAIN_PROBLEM
from support import SQUARES, make_cell, wait_until

import gradmark
from gradmark.reports.text import sweeps
from gradmark.results.statistics import scaling

DASK = str(Path(sys.executable).with_name("dask"))

# It notes where and when it runs, in the one file that the test shares with the workers.
PROBLEM = """
import os, pathlib, time
import numpy as np
import gradmark
from neighbour import FACTOR
from mypackage import OFFSET

def note(event, n):
    with open(os.environ["DIARY"], "a") as diary:
        print(event, n, os.environ["GRADMARK_HOST"], __file__, file=diary)

def inputs(rng, n=1, extra="none"):
    note("inputs", n)
    beside = float(pathlib.Path(__file__).with_name("beside.txt").read_text())
    more = float(pathlib.Path(extra).read_text()) + float(pathlib.Path("data/top.txt").read_text())
    return {"x": np.full(n, FACTOR * beside + OFFSET + more), "n": n}

@gradmark.problem(inputs, wrt="x")
def total(xp, x):
    return xp.sum(x * x)

@total.rule(using="numpy")
def by_hand(x, n):
    note("call", n)
    return x @ x, 2 * x
"""


class Cluster:
    def __init__(self, folder):
        self.folder, self.processes = folder, []
        file = folder / "scheduler.json"
        self._start(f"scheduler --host 127.0.0.1 --port 0 --scheduler-file {file} "
                    "--dashboard-address 127.0.0.1:0 --no-dashboard")  # fmt: skip
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]
        self.client = distributed.Client(self.address, set_as_default=False)

    def _start(self, command, **env):
        home = self.folder / f"home-{len(self.processes)}"
        home.mkdir()
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        env = os.environ | {"DIARY": str(self.folder / "diary"), **env}
        self.processes.append(
            subprocess.Popen([DASK, *command.split()], cwd=home, env=env, **quiet)
        )
        return self.processes[-1]

    def add_worker(self, host, **env):
        options = "--host 127.0.0.1 --no-nanny --no-dashboard --nthreads 2 --local-directory ."
        options += " --dashboard-address 127.0.0.1:0"
        return self._start(f"worker {self.address} {options}", GRADMARK_HOST=host, **env)

    def diary(self):
        path = self.folder / "diary"
        return [line.split() for line in path.read_text().split("\n")[:-1]] if path.exists() else []


@pytest.fixture
def cluster(tmp_path_factory):
    made = Cluster(tmp_path_factory.mktemp("cluster"))
    yield made
    made.client.close()
    for process in made.processes:
        process.kill()
        process.wait()


def test_a_sweep_survives_a_workers_death_and_a_stop(project, cluster, tmp_path_factory):
    project.write("pyproject.toml", '[tool.gradmark]\nfiles = ["bench/*.txt", "data"]')
    project.write("bench/p.py", PROBLEM)
    project.write("bench/neighbour.py", "FACTOR = 2")
    project.write("bench/beside.txt", "3")
    project.write("src/mypackage/__init__.py", "OFFSET = 1")
    project.write("data/top.txt", "1")
    (extra := tmp_path_factory.mktemp("elsewhere") / "extra.txt").write_text("2")
    doomed, *_ = [cluster.add_worker(host) for host in "abb"]
    cluster.client.wait_for_workers(3, timeout=60)

    on_cluster = f"--scheduler {cluster.address}"
    sweep = f"--param n=1,2,3,4,5,6,7,8 --param extra={extra}"
    run = project.start(
        f"check --problem bench/p.py --backend numpy {sweep} {on_cluster} --out r.jsonl"
    )
    wait_until(lambda: any(host == "a" for _, _, host, _ in cluster.diary()))
    doomed.kill()
    wait_until(lambda: len(project.lines("r.jsonl", "cell")) >= 4)
    run.send_signal(signal.SIGINT)
    shown, said = run.communicate(timeout=60)
    assert run.returncode == 130, said
    assert "is gone: its race runs again" in said
    assert f"--resume r.jsonl {on_cluster}" in said
    assert ", on b" in " ".join(shown.split())
    assert len(project.lines("r.jsonl", "cell")) < 8
    before_the_stop = cluster.diary()

    project.bench(f"check --resume r.jsonl {on_cluster}")
    cells = project.lines("r.jsonl", "cell")
    assert sorted(cell["params"]["n"] for cell in cells) == list(range(1, 9))
    for cell in cells:
        assert (cell["status"], cell["value"]) == ("ok", 100 * cell["params"]["n"])
        assert cell["params"]["extra"] == str(extra)
        assert cell["host"] in "ab"
    assert all(file.startswith(str(cluster.folder)) for *_, file in cluster.diary())
    # Host b has two workers of two threads, and yet each race ended before the next began.
    on_b = [n for _, n, host, _ in before_the_stop if host == "b"]
    assert on_b == sorted(on_b, key=on_b.index)
    assert not list(cluster.folder.glob("home-[23]/**/gradmark-*"))


def test_a_gate_keeps_both_sides_of_a_cell_on_one_host(project, cluster):
    make_repository(project, "src/mylib")
    project.write(".gitignore", "*.txt")
    reading = "def inputs(rng, n=50, data=str(Path(__file__).with_name('data.txt'))):\n"
    reading += "    assert [*Path(__file__).parents[1].rglob('*.txt')] == [Path(data)]"
    source = PLAIN_PROBLEM.replace("def inputs(rng, n=50):", reading)
    project.write("benchmarks/p.py", "from pathlib import Path", source)
    commit(project)
    project.write("benchmarks/data.txt")
    project.write("benchmarks/private.txt")
    project.write("src/mylib/kernel.py", KERNEL.format("np.ones(len(x) << 14)"))
    for host in "ab":
        cluster.add_worker(host)
    cluster.client.wait_for_workers(2, timeout=60)
    options = f"--param n=8,64 --scheduler {cluster.address} --out g.jsonl"
    found = project.cells(f"{GATE} --base HEAD {LENIENT} {options}", 1)
    heads = {cell["params"]["n"]: cell["memory"]["head"] for cell in found}
    assert heads == pytest.approx({8: 1 << 20, 64: 8 << 20}, rel=0.01)
    assert {cell["changes"][0]["line"] for cell in found} == {"src/mylib/kernel.py:6"}
    hosts = {(cell["params"]["n"], cell["host"]) for cell in project.lines("g.jsonl", "cell")}
    assert sorted(host for _, host in hosts) == ["a", "b"]


def test_a_client_takes_a_problem_from_python_and_unlike_hosts_are_named(project, cluster, capsys):
    fake = project.write("old/numba-0.1.dist-info/METADATA", "Name: numba\nVersion: 0.1\n")
    cluster.add_worker("new")
    cluster.add_worker("old", PYTHONPATH=str(fake.parent.parent))
    cluster.client.wait_for_workers(2, timeout=60)
    scale = 3.0
    problem = gradmark.problem(lambda rng, n=2: {"x": rng.normal(size=n)}, wrt="x", name="mine")(
        lambda xp, x: scale * xp.sum(x)
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project.folder)
        run = gradmark.run(problem, "autograd-reverse", params={"n": [1, 4]}, client=cluster.client)
    assert sorted(cell.derivative_norm for cell in run.cells) == pytest.approx([3, 6])
    assert {cell.host for cell in run.cells} == {"new", "old"}
    said = capsys.readouterr().err
    assert "old has other libraries than this client: numba: " in said
    assert "are unlike" in said
    assert scaling.sweeps(run.cells) == []
    assert cluster.client.status == "running"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux names its kernel's boot")
def test_containers_on_one_node_take_turns(project, cluster):
    diary = project.folder / "diary"
    inputs = f"""
        import time, gradmark

        def inputs(rng, n=1):
            with open({str(diary)!r}, "a") as diary:
                print(n, file=diary, flush=True)
                time.sleep(0.3)
                print(n, file=diary)
            return {{"x": rng.normal(size=n)}}

        loss = gradmark.problem(inputs, wrt="x", name="loss")(lambda xp, x: xp.sum(x * x))
        """
    project.write("p.py", inputs)
    for name in "ab":
        renaming = f"import platform; platform.node = lambda: {name!r}"
        site = project.write(f"{name}/sitecustomize.py", renaming).parent
        cluster.add_worker("", PYTHONPATH=str(site))
    cluster.client.wait_for_workers(2, timeout=60)
    sweep = f"--param n=1,2 --scheduler {cluster.address}"
    project.bench(f"check --problem p.py --backend autograd-reverse {sweep}")
    sizes = diary.read_text().split()
    assert set(sizes) == {"1", "2"}
    assert sizes == sorted(sizes, key=sizes.index)


def test_a_problem_does_not_fall_back_for_want_of_a_file_that_was_not_sent(project, cluster):
    project.write(
        "p.py",
        """
        import os, gradmark

        def inputs(rng):
            size = int(open("size.txt").read()) if os.path.exists("size.txt") else 1
            return {"x": rng.normal(size=size)}

        loss = gradmark.problem(inputs, wrt="x", name="loss")(lambda xp, x: xp.sum(x))
        """,
    )
    project.write("size.txt", "9")
    cluster.add_worker("a")
    command = f"check --problem p.py --backend autograd-reverse --scheduler {cluster.address}"
    [cell] = project.cells(command, 1)
    assert cell["status"] == "error"
    assert 'files = ["size.txt"]' in cell["reason"]

    project.write("pyproject.toml", '[tool.gradmark]\nfiles = ["size.txt"]')
    [cell] = project.cells(command)
    assert cell["derivative_norm"] == pytest.approx(3)


def test_curves_join_like_hosts_by_name_and_never_unlike_ones():
    places = [(1, "a", "x"), (2, "b", "x"), (4, "c", "y")]
    cells = [make_cell(time_s=n, params={"n": n}, host=h, likeness=like) for n, h, like in places]
    [sweep] = scaling.sweeps(cells)
    assert sweep.sizes == [1, 2]
    assert sweeps.title(sweep).endswith(", on a and b")


def test_a_cluster_that_cannot_be_used_is_said_to_be_so(project, cluster):
    project.write("p.py", SQUARES)
    command = "check --problem p.py --backend autograd-reverse --scheduler"
    with socket.socket() as reserved:  # ours, so that nothing else listens there
        reserved.bind(("127.0.0.1", 0))
        said = project.refusal(f"{command} tcp://127.0.0.1:{reserved.getsockname()[1]}")
    assert "cannot reach a Dask scheduler" in said
    assert not (project.folder / ".gradmark").exists()

    assert "no worker came in 1 s" in project.refusal(f"{command} {cluster.address} --timeout 1")
    other = project.write("other/gradmark/__init__.py", "__version__ = '0.0.1'").parent.parent
    cluster.add_worker("a", PYTHONPATH=str(other))
    assert "it has gradmark 0.0.1" in project.refusal(f"{command} {cluster.address}")
