"""A family's workers run in its own environment, in the same race as the rest."""

import json
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pytest
from repositories import commit, make_repository
from support import SQUARES

import gradmark

# Its top runs in every worker, and each function only in its own framework's.
TWO_WAYS = """
import toy, toycore
import gradmark

def inputs(rng, n=3):
    return {"x": rng.normal(size=n)}

@gradmark.problem(inputs, wrt="x", using="toy")
def squares(x):
    assert toycore.VERSION == "1.0"
    return (x * x).sum()

@squares.variant(using="autograd")
def plain(x):
    assert toycore.VERSION == "2.0"
    return (x * x).sum()
"""


@pytest.fixture
def project(forking, toy):
    forking.bench("install toy")
    return forking


def test_each_worker_has_its_own_versions_and_the_record_has_both(project):
    project.write("p.py", TWO_WAYS)
    cells = project.cells("check --problem p.py --backend toy,autograd-reverse --out run.jsonl")
    assert [(it["status"], it["check"]) for it in cells] == [("ok", "full")] * 2
    [environment] = project.lines("run.jsonl", "environment")
    assert environment["versions"]["toy-ad"] == "1.0"


@pytest.mark.slow
def test_the_record_has_a_library_that_differs_there(project, toy):
    toy.publish("memray", "1.99")
    toy.publish("toy-ad", "1.1", ["memray==1.99"])
    project.bench("install toy --upgrade")
    project.write("p.py", SQUARES)
    project.bench("check --problem p.py --backend toy --out run.jsonl")
    [environment] = project.lines("run.jsonl", "environment")
    assert environment["versions"]["memray for toy"] == "1.99" != environment["versions"]["memray"]


@pytest.mark.slow
def test_a_library_that_looks_for_it_in_another_worker_finds_nothing(project, tmp_path_factory):
    library = tmp_path_factory.mktemp("library") / "site-packages"
    library.mkdir()
    (library / "curious.py").write_text("import importlib.util as u; FOUND = u.find_spec('toy')")
    top = f"import sys; sys.path.append({str(library)!r})\nimport curious; assert not curious.FOUND"
    project.write("p.py", top, SQUARES)
    project.bench("check --problem p.py --backend autograd-reverse")

    (library / "curious.py").write_text("import toy; FOUND = None")
    assert "put `import toy` before" in project.refusal("check --problem p.py --backend autograd")


@pytest.mark.slow
def test_the_callers_packages_do_not_come_before_the_overlays(project, monkeypatch):
    def squares(xp, x):
        import toycore

        assert (toycore.VERSION == "1.0") == ("toy" in sys.modules)
        return xp.sum(x * x)

    problem = gradmark.problem(lambda rng: {"x": np.ones(3)}, wrt="x")(squares)
    monkeypatch.chdir(project.folder)
    project.lend_setup(monkeypatch)
    [cell] = gradmark.run(problem, "toy", quick=True, progress=False).cells
    assert cell.status == "ok", cell.reason


def test_xp_of_says_which_python_has_it(project, toy):
    with pytest.raises(ImportError, match=f"run this program with {toy.home}/current/bin/python"):
        gradmark.xp_of("toy")
    project.bench("install toy --remove")
    for call in (lambda: gradmark.xp_of("toy"), lambda: gradmark.check_backend("toy-reverse")):
        with pytest.raises(ImportError, match="bench install toy"):
            call()


@pytest.mark.slow
def test_the_conformance_suite_runs_there(project):
    command = [sys.executable, "-m", "gradmark.backends.conformance", "toy"]
    table = subprocess.check_output(command, text=True)
    assert "toy-reverse" in table and "✓" in table and "FAILS" not in table


@pytest.mark.slow
def test_gradbench_is_answered_from_there(project):
    def defined():
        process = project.start("gradbench --backend toy-reverse", stdin=subprocess.PIPE)
        return json.loads(process.communicate('{"id": 0, "kind": "define", "module": "hello"}')[0])

    assert defined()["success"]
    project.bench("install toy --remove")
    assert defined()["error"] == "unavailable: toy is not installed: bench install toy"


@pytest.mark.slow
def test_each_side_of_a_gate_has_the_overlay_of_its_interpreter(project, one_process, toy):
    make_repository(project)
    project.write("benchmarks/p.py", SQUARES)
    commit(project)
    gate = "gate --problem benchmarks/p.py --backend toy --threshold 900%"
    project.bench(f"{gate} --base HEAD --out same.jsonl")
    assert {it["status"] for it in project.lines("same.jsonl", "cell")} == {"ok"}

    other = toy.cache / "other"
    venv.create(other, symlinks=True)
    [site] = other.glob("lib/*/site-packages")
    (site / "libraries.pth").write_text(str(Path(np.__file__).parents[1]))
    project.bench(f"{gate} --base-python {other} --out lacking.jsonl", status=1)
    [base] = (it for it in project.lines("lacking.jsonl", "cell") if it["side"] == "base")
    assert base["reason"].endswith(f"bench install toy --python {other}/bin/python")

    toy.publish("toy-ad", "1.1")
    project.bench(f"install toy --python {other}")
    project.bench(f"{gate} --base-python {other} --out both.jsonl")
    assert {it["status"] for it in project.lines("both.jsonl", "cell")} == {"ok"}
    versions = {it["versions"]["toy-ad"] for it in project.lines("both.jsonl", "environment")}
    assert versions == {"1.0", "1.1"}


@pytest.mark.slow
def test_a_clusters_host_runs_it_in_its_own_overlay(project):
    import distributed

    project.write("p.py", TWO_WAYS)
    local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, processes=False, **local) as cluster:
        command = f"check --problem p.py --backend toy --scheduler {cluster.scheduler_address}"
        assert [it["status"] for it in project.cells(command)] == ["ok"]
