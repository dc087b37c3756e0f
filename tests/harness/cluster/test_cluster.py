"""A Dask cluster whose three workers are threads. Each has a folder, and is told its host."""

import socket
import sys

import distributed
import pytest
from clusters import local_cluster
from measurers import OneProcess
from repositories import GATE, KERNEL, PROBLEM, commit, make_repository
from support import SQUARES, make_cell

import gradmark
from gradmark.cluster import connection, host, worker_registry
from gradmark.diagnostics import Diagnostic
from gradmark.gate import on_cluster
from gradmark.measuring import Setup
from gradmark.processes import machine
from gradmark.reports.text import sweeps
from gradmark.results.statistics import scaling

CHECK = "check --problem p.py --backend autograd-reverse"
machine_key = host.machine_key


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(workers=3) as made:
        yield made


@pytest.fixture
def setup(forking_setup):
    """A worker in this process cannot run beside Dask's threads."""
    return forking_setup


@pytest.fixture
def project(forking):
    return forking


@pytest.fixture
def hosts(cluster, setup, monkeypatch):
    """Puts the workers on these three hosts, and returns the option that reaches them."""
    describe = host.environment_records

    def place(*names):
        workers = cluster.workers.values()
        by_folder = dict(zip([each.local_directory for each in workers], names, strict=True))

        def described(pool, environments, selection):
            [folder] = filter(environments[0].folder.is_relative_to, by_folder)
            records = describe(pool, environments, selection)
            return [_on(by_folder[folder], each) for each in records]

        monkeypatch.setattr(host, "environment_records", described)
        monkeypatch.setattr(
            host, "machine_key", lambda dask_worker: by_folder[dask_worker.local_directory]
        )
        return f"--scheduler {cluster.scheduler_address}"

    def open_pool(spec, config):
        return Setup(config, setup.launcher).open_pool(spec.selection)

    monkeypatch.setattr(host, "open_pool", open_pool)
    monkeypatch.setattr(on_cluster, "Measurer", OneProcess)
    return place


def _on(name, environment):
    versions = environment["versions"] | ({"numba": "0.1"} if name == "old" else {})
    return environment | {"host": name, "id": name + environment["id"], "versions": versions}


@pytest.fixture
def races_at_once(monkeypatch):
    """For each race, how many had been handed out and not yet collected, itself included."""
    counts, outstanding = [], set()
    submit, result = distributed.Client.submit, distributed.Future.result

    def submitted(client, *arguments, **options):
        future = submit(client, *arguments, **options)
        outstanding.add(future.key)
        counts.append(len(outstanding))
        return future

    def collected(future, timeout):
        outstanding.remove(future.key)
        return result(future, timeout)

    monkeypatch.setattr(distributed.Client, "submit", submitted)
    monkeypatch.setattr(distributed.Future, "result", collected)
    return counts


def test_a_host_runs_one_race_at_a_time_however_many_workers_it_has(project, hosts, races_at_once):
    project.write("p.py", SQUARES)
    cells = project.cells(f"{CHECK} --param n=1,2,3 {hosts('a', 'b', 'b')}")
    assert races_at_once[:2] == [1, 2]
    assert max(races_at_once) == 2
    assert {cell["host"] for cell in cells} == {"a", "b"}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux names its kernel's boot")
def test_containers_on_one_node_take_turns(project, hosts, races_at_once, monkeypatch):
    def key_in_a_container(dask_worker):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(machine.platform, "node", lambda: dask_worker.address)
            return machine_key()

    project.write("p.py", SQUARES)
    scheduler = hosts("a", "b", "c")
    monkeypatch.setattr(host, "machine_key", key_in_a_container)
    cells = project.cells(f"{CHECK} --param n=1,2 {scheduler}")
    assert [cell["params"]["n"] for cell in cells] == [1, 2]
    assert races_at_once == [1, 1]


def test_a_gate_keeps_both_sides_of_a_cell_on_one_host(project, hosts, one_process):
    make_repository(project, "src/mylib")
    project.write(".gitignore", "*.txt")
    reading = "def inputs(rng, n=50, data=str(Path(__file__).with_name('data.txt'))):\n"
    reading += "    assert [*Path(__file__).parents[1].rglob('*.txt')] == [Path(data)]"
    source = PROBLEM.replace("def inputs(rng, n=50):", reading)
    project.write("benchmarks/p.py", "from pathlib import Path", source)
    commit(project)
    project.write("benchmarks/data.txt")
    project.write("benchmarks/private.txt")
    project.write("src/mylib/kernel.py", KERNEL.format("np.ones(len(x) << 14)"))
    options = f"--param n=8,64 {hosts('a', 'b', 'b')} --out g.jsonl"
    found = project.cells(f"{GATE} --base HEAD {options}", 1)
    heads = {cell["params"]["n"]: cell["memory"]["head"] for cell in found}
    assert heads == pytest.approx({8: 1 << 20, 64: 8 << 20}, rel=0.01)
    assert {cell["changes"][0]["line"] for cell in found} == {"src/mylib/kernel.py:6"}
    where = {(cell["params"]["n"], cell["host"]) for cell in project.lines("g.jsonl", "cell")}
    assert sorted(name for _, name in where) == ["a", "b"]


def test_a_client_takes_a_problem_from_python_and_unlike_hosts_are_named(
    project, cluster, hosts, capsys, monkeypatch
):
    hosts("new", "old", "old")
    monkeypatch.chdir(project.folder)
    monkeypatch.delenv("PYTEST_CURRENT_TEST")  # or no two tests could share a fork server
    project.lend_setup(monkeypatch)
    scale = 3.0
    problem = gradmark.problem(lambda rng, n=2: {"x": rng.normal(size=n)}, wrt="x", name="mine")(
        lambda xp, x: scale * xp.sum(x)
    )
    with distributed.Client(cluster.scheduler_address, set_as_default=False) as client:
        run = gradmark.run(problem, "autograd-reverse", params={"n": [1, 4]}, client=client)
        assert client.status == "running"
    assert sorted(cell.derivative_norm for cell in run.cells) == pytest.approx([3, 6])
    assert {cell.host for cell in run.cells} == {"new", "old"}
    said = capsys.readouterr().err
    assert "old has other libraries than this client: numba: " in said
    assert "are unlike" in said
    assert scaling.sweeps(run.cells) == []


def test_a_problem_does_not_fall_back_for_want_of_a_file_that_was_not_sent(project, hosts):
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
    command = f"{CHECK} {hosts('a', 'a', 'a')}"
    [cell] = project.cells(command, 1)
    assert cell["status"] == "error"
    assert 'files = ["size.txt"]' in cell["reason"]
    looked_for = Diagnostic.from_json(cell["diagnostics"][0]).find("looked-for-file")
    assert looked_for.fields["path"] == str(project.folder / "size.txt")  # and not the host's

    project.write("pyproject.toml", '[tool.gradmark]\nfiles = ["size.txt"]')
    [cell] = project.cells(command)
    assert cell["derivative_norm"] == pytest.approx(3)


def test_a_race_that_is_lost_three_times_has_crashed(project, hosts, monkeypatch):
    def turn(token):
        raise OSError("the disk is gone")

    project.write("p.py", SQUARES)
    monkeypatch.setattr(host, "turn", turn)
    done = project.bench(f"{CHECK} {hosts('a', 'a', 'a')} --out r.jsonl", 1)
    assert done.stderr.count("the disk is gone')): its race runs again") == 2
    [cell] = project.lines("r.jsonl", "cell")
    assert cell["status"] == "crashed"
    assert cell["reason"].startswith("its race was lost 3 times")


def test_curves_join_like_hosts_by_name_and_never_unlike_ones():
    places = [(1, "a", "x"), (2, "b", "x"), (4, "c", "y")]
    cells = [make_cell(time_s=n, params={"n": n}, host=h, likeness=like) for n, h, like in places]
    [sweep] = scaling.sweeps(cells)
    assert sweep.sizes == [1, 2]
    assert sweeps.title(sweep).endswith(", on a and b")


def test_a_scheduler_that_cannot_be_reached_is_said_to_be_so(project, monkeypatch):
    project.write("p.py", SQUARES)
    monkeypatch.setattr(connection, "CONNECT_S", 0.01)
    with socket.socket() as reserved:  # ours, so that nothing else listens there
        reserved.bind(("127.0.0.1", 0))
        said = project.refusal(f"{CHECK} --scheduler tcp://127.0.0.1:{reserved.getsockname()[1]}")
    assert "cannot reach a Dask scheduler" in said
    assert not (project.folder / ".gradmark").exists()


def test_a_cluster_without_workers_gets_each_surfaces_remedy(project, monkeypatch):
    project.write("p.py", SQUARES)
    monkeypatch.chdir(project.folder)
    with local_cluster() as empty:
        address = empty.scheduler_address
        said = project.refusal(f"{CHECK} --scheduler {address} --timeout 0.01")
        monkeypatch.delenv("PYTEST_CURRENT_TEST")  # or no two tests could share a fork server
        project.lend_setup(monkeypatch)
        with pytest.raises(gradmark.UsageError, match=r"gradmark\.load") as raised:
            gradmark.run("p.py", "autograd-reverse", scheduler=address, timeout=0.01)
    assert "no worker came in 0.01 s" in said
    assert "--resume" in said
    assert "--" not in str(raised.value)


def test_workers_with_another_gradmark_are_refused(project, hosts, monkeypatch):
    project.write("p.py", SQUARES)
    monkeypatch.setattr(worker_registry, "__version__", "9.9")
    said = project.refusal(f"{CHECK} {hosts('a', 'a', 'a')}")
    assert f"cannot run gradmark 9.9 (it has gradmark {gradmark.__version__})" in said
