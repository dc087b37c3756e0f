"""The gate on small real git projects: which code each side runs, and what its workers find."""

import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from repositories import (
    GATE,
    KERNEL,
    PROBLEM,
    SLOW,
    commit,
    everything_in,
    git,
    hungry,
    make_repository,
)
from support import Project


@pytest.fixture
def repository(project, one_process):
    return make_repository(project)


def test_a_slowdown_fails_and_the_checkout_is_untouched(installed, setup, tmp_path_factory):
    """The real command, with real times. The head is a thousand times slower."""
    repository = make_repository(installed)
    repository.write("mylib/kernel.py", KERNEL.format("'stashed'"))
    git(repository, "stash")
    repository.write("mylib/kernel.py", KERNEL.format("'staged'"))
    git(repository, "add", "--all")
    repository.write("mylib/kernel.py", SLOW)
    status = git(repository, "status", "--porcelain")
    before = everything_in(repository.folder)
    outside = tmp_path_factory.mktemp("outside")
    (outside / "summary").write_text("an earlier step\n")

    shown = repository.bench(
        f"{GATE} --base main --quick --junit {outside}/junit.xml",
        status=1,
        env={"GITHUB_STEP_SUMMARY": str(outside / "summary")},
    ).stdout
    assert "Fail: 1 regressed." in shown
    assert everything_in(repository.folder) == before
    assert git(repository, "status", "--porcelain") == status
    summary = (outside / "summary").read_text()
    here = Project(repository.folder, setup)
    assert summary.startswith("an earlier step\n")
    assert summary.endswith(here.bench("export --format markdown").stdout)
    assert "time rose by" in ElementTree.parse(outside / "junit.xml").find(".//failure").get(
        "message"
    )

    [record] = repository.folder.glob(".gradmark/runs/*")
    base, head = repository.lines(record, "cell")
    assert (base["side"], head["side"]) == ("base", "head")
    assert len(base["samples"]) == len(head["samples"]) >= 3


def test_the_same_code_passes_with_a_new_parameter_and_ignored_data(repository):
    repository.write(".gitignore", "data/\n_version.py")
    repository.write("pyproject.toml", '[tool.gradmark]\nfiles = ["data", "*/_version.py"]')
    repository.write("mylib/_version.py", "")
    repository.write("mylib/__init__.py", "from . import _version")
    repository.write("tests/numpy/__init__.py", "")
    repository.write("data/scale", "1.0")
    reading = PROBLEM.replace("rng.normal(", "rng.normal(float(open('data/scale').read()), ")
    repository.write("benchmarks/p.py", reading)
    commit(repository)
    repository.write("benchmarks/p.py", reading.replace("n=50", "n=50, extra=1"))
    found = repository.json(f"{GATE},numba-rule --base HEAD --strict")
    [cell] = found["cells"]
    assert (found["verdict"], cell["reason"]) == ("pass", None)
    assert found["lent"] == ["data", "mylib/_version.py"]
    assert cell["time"]["ci"][0] <= cell["time"]["ratio"] <= cell["time"]["ci"][1]
    assert [each["backend"] for each in found["skipped"]] == ["numba-rule"]


@pytest.mark.parametrize("installed", ["not", "by path", "by finder"])
def test_each_side_imports_its_own_package(
    project, one_process, monkeypatch, tmp_path_factory, installed
):
    """An editable install is a path entry or a finder, and either points at the working tree."""
    home = "src" if installed == "not" else "code"
    make_repository(project, f"{home}/mylib")
    project.write(f"{home}/mylib/kernel.py", hungry(8))
    site = tmp_path_factory.mktemp("site")
    (site / "sitecustomize.py").write_text(f"""
import sys, importlib.machinery
class Finder:
    def find_spec(name, path=None, target=None):
        if name == "mylib":
            return importlib.machinery.PathFinder.find_spec(name, [{str(project.folder / home)!r}])
sys.meta_path.append(Finder)
""")
    path = {"not": "", "by path": project.folder / home, "by finder": site}[installed]
    if path:
        monkeypatch.setenv("PYTHONPATH", str(path))
    [cell] = project.cells(f"{GATE} --base HEAD", 1)
    assert (cell["memory"]["verdict"], cell["memory"]["head"]) == (
        "regressed",
        pytest.approx(8 << 20, rel=0.01),
    )


def test_a_side_that_cannot_be_given_its_own_code_is_refused(
    project, one_process, tmp_path_factory
):
    make_repository(project, "code/mylib")
    elsewhere = tmp_path_factory.mktemp("installed")
    (elsewhere / "mylib").mkdir()
    (elsewhere / "mylib/__init__.py").write_text("kernel = None")
    assert "outside its own tree" in project.refusal(
        f"{GATE} --base HEAD --env PYTHONPATH={elsewhere}"
    )

    absolute = (
        f"import runpy; kernel = runpy.run_path({str(project.folder / 'code/mylib/kernel.py')!r})"
    )
    project.write("benchmarks/p.py", PROBLEM.replace("from mylib import kernel", absolute))
    commit(project)
    assert "the other side's code" in project.refusal(f"{GATE} --base HEAD")


def test_broken_new_and_removed_cells_against_a_folder(project, one_process):
    def rules(**factors):
        line = "loss.rule(name={!r})(lambda xp, x: (x @ x, {} * x))\n"
        return PROBLEM.split("@loss.rule")[0].replace("from mylib import kernel", "") + "".join(
            line.format(*each) for each in factors.items()
        )

    project.write("old/benchmarks/p.py", rules(turns_wrong=2, dropped=2, fixed=3))
    project.write("benchmarks/p.py", rules(turns_wrong=3, added=2, fixed=2))
    cells = project.by("variant", f"{GATE} --base old", 1)
    verdicts = {name: cell["verdict"] for name, cell in cells.items()}
    assert verdicts == {
        "turns_wrong": "broken",
        "dropped": "removed",
        "added": "new",
        "fixed": "new",
    }

    project.write("benchmarks/p.py", "import gone")
    cells = project.by("variant", f"{GATE} --base old --variant dropped", 1)
    assert cells["dropped"]["verdict"] == "broken"
    assert "import gone" in cells["dropped"]["reason"]


def test_one_more_compilation_fails_and_other_values_are_named(project, one_process):
    project.write(
        "p.py",
        """
        import os, gradmark
        MORE = "MORE" in os.environ

        @gradmark.problem(lambda rng: {"x": rng.normal(size=3)}, wrt="x")
        def loss(xp, x):
            return xp.sum(x * x) + MORE

        helpers = []
        @loss.rule(using="numba")
        def rule(x):
            import numba
            while len(helpers) < 1 + MORE:
                helpers.append(numba.njit(lambda: 2.0))
            return x @ x + MORE, [each() for each in helpers][0] * x
        """,
    )
    found = project.json(
        "gate --problem p.py --backend numba-rule --env MORE=1 --base-env MORE=", 1
    )
    [cell] = found["cells"]
    assert cell["compile"]["verdict"] == "regressed"
    assert "2 compilations, and made 1" in cell["reason"]
    assert "compute different values" in cell["reason"]
    assert found["differences"] == ["MORE: none → ***"]


def test_the_base_can_be_an_interpreter_with_nothing_but_numpy(repository, tmp_path_factory):
    other = tmp_path_factory.mktemp("venv")
    venv.create(other, symlinks=True)
    packages = other / Path(sysconfig.get_path("purelib")).relative_to(sys.prefix)
    for path in Path(np.__file__).parent.parent.glob("numpy*"):
        (packages / path.name).symlink_to(path)
    found = repository.json(f"{GATE} --base-python {other}/bin/python", 1)
    [cell] = found["cells"]
    assert cell["time"]["verdict"] == "unchanged"
    assert "install memray" in cell["reason"]
    assert any(line.startswith("memray: none → ") for line in found["differences"])
    assert (cell["verdict"], cell["too_uncertain"]) == ("inconclusive", True)


def test_a_missing_base_gets_the_remedy(repository, tmp_path_factory):
    assert "--base GIT_REF" in repository.refusal(GATE)
    assert "Did you mean main?" in repository.refusal(f"{GATE} --base mian")
    assert "no interpreter" in repository.refusal(f"{GATE} --base-python nowhere/python")
    assert "such as 5%" in repository.refusal(f"{GATE} --base HEAD --threshold 5")
    repository.write("more", "")
    commit(repository)
    clone = tmp_path_factory.mktemp("clone")
    git(repository, "clone", "--depth", "1", repository.folder.as_uri(), str(clone))
    repository.folder = clone
    assert "fetch-depth: 0" in repository.refusal(f"{GATE} --base HEAD~1")


def test_a_package_deep_in_a_monorepo_beats_its_installed_copy(
    project, one_process, tmp_path_factory
):
    project.write("packages/core/pyproject.toml", "")
    make_repository(project, "packages/core/src/mylib")
    project.write("packages/core/src/mylib/kernel.py", hungry(8))
    site = tmp_path_factory.mktemp("env") / "site-packages"
    shutil.copytree(project.folder / "packages/core/src", site)
    (site.parent / "sitecustomize.py").write_text(f"import sys; sys.path.append({str(site)!r})")
    [cell] = project.cells(f"{GATE} --base HEAD --env PYTHONPATH={site.parent}", 1)
    assert cell["memory"]["verdict"] == "regressed"


def test_a_base_that_loads_the_heads_shared_library_stops_the_gate(repository):
    library = repository.write("build/libk.so", "")
    subprocess.run(["cc", "-shared", "-o", library, repository.write("k.c", "int k;")], check=True)
    repository.write(".gitignore", "build")
    repository.write("mylib/__init__.py", "import ctypes; ctypes.CDLL('libk.so')")
    commit(repository)
    said = repository.refusal(f"{GATE} --base HEAD --env LD_LIBRARY_PATH={library.parent}")
    assert "the other side's library" in said


def test_gits_own_complaint_is_passed_on(repository, monkeypatch):
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    said = repository.refusal(f"{GATE} --base HEAD")
    assert "dubious ownership" in said


def test_the_advice_for_a_shallow_clone_brings_the_missing_branch(repository, tmp_path_factory):
    git(repository, "checkout", "-b", "feature")
    repository.write("more", "")
    commit(repository)
    clone = Project(tmp_path_factory.mktemp("clone"), repository.setup)
    git(clone, "clone", "--depth", "1", repository.folder.as_uri(), ".")
    advice = clone.refusal(f"{GATE} --base origin/main").split("`")[1]
    git(clone, *shlex.split(advice)[1:])
    assert git(clone, "rev-parse", "origin/main") == git(repository, "rev-parse", "main")


def test_a_gate_translates_only_for_a_backend_that_is_named(repository):
    source = """
    import gradmark

    @gradmark.problem(lambda rng: {"x": rng.normal(size=3)}, wrt="x", using="jax")
    def loss(x):
        return x @ x
    """
    repository.write("in_jax.py", source)
    commit(repository)
    gate = repository.json(
        "gate --problem in_jax.py --base main --backend forward,numpy --op value"
    )
    compared = {cell["backend"]: cell["translated_from"] for cell in gate["cells"]}
    assert compared == {"jax-forward": None, "numpy-rule": "jax"}
