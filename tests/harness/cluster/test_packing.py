"""Which files a cluster's workers get."""

import sys

import pytest
from repositories import commit, git
from support import SQUARES

import gradmark
from gradmark.cluster.file_bundle import mirrored
from gradmark.cluster.packing import pack
from gradmark.cluster.project import Project
from gradmark.gate.on_cluster import projects_of
from gradmark.gate.pairing import Pair
from gradmark.gate.sides import Base, make_sides
from gradmark.plan import planning
from gradmark.plan.selection import Selection
from gradmark.problems.description import describe
from gradmark.user_files.named import configured_paths
from gradmark.worker.faults import explain

PRIVATE = [".env", "credentials.json", "private/patients.csv", "private/keys.py", "settings.py"]


@pytest.fixture(autouse=True)
def with_private_files(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.write("p.py", SQUARES)
    for name in PRIVATE:
        project.write(name)


def cells(source="p.py", **params):
    problem = gradmark.problem(lambda rng, a="", b="default.npy": {}, wrt="x", name="p")(
        lambda xp, x: x
    )
    selection = Selection(backends=["autograd-reverse"], params={k: [v] for k, v in params.items()})
    return list(planning.cells_of(describe(problem, source), selection))


def packed_for(project, cells, imported=()):
    folder = project.folder
    return pack(folder, [Project(folder, cells, configured_paths(folder))], imported)


def sent(packed, folder):
    inside = (name for name in packed.bundle.files if name.startswith(f"{folder}/"))
    return {name.removeprefix(f"{folder}/") for name in inside} - {"setup.cfg"}


def track(project, *names):
    project.write(".gitignore", "\n".join(PRIVATE))
    git(project, "init")
    for name in names:
        project.write(name, name)
    commit(project)


@pytest.mark.parametrize("in_git", [True, False])
def test_only_what_is_tracked_imported_or_named_is_sent(project, in_git):
    if in_git:
        track(project, "deep/table.csv")
    lazily = "def later():\n    from lib.inner import f\n"
    project.write("p.py", lazily, "if __name__ == '__main__':\n    import settings\n")
    project.write("lib/inner.py", "from . import sibling")
    project.write("pyproject.toml", '[tool.gradmark]\nfiles = ["sets/*.npy"]')
    wanted = "lib/__init__.py lib/sibling.py plugin.py default.npy given/a sets/a.npy".split()
    for name in [*wanted, "lib/unused.py", "sets/notes.txt"]:
        project.write(name)
    packed = packed_for(project, cells(a="given"), ["plugin.py"])
    tracked = ["deep/table.csv"] if in_git else []
    assert sent(packed, project.folder) == {"p.py", "lib/inner.py", *wanted, *tracked}


@pytest.mark.parametrize("value", [".", "..", "/", "~", "./"])
def test_a_parameter_does_not_name_the_whole_project(project, value):
    assert sent(packed_for(project, cells(a=value)), project.folder) == {"p.py"}


def test_a_problem_from_python_takes_only_its_modules(project, monkeypatch):
    script = project.write("train.py", "import settings\ndef inputs(rng):\n    import lazy")
    monkeypatch.setattr(sys, "argv", [str(script)])
    project.write("lazy.py")
    project.write("model.py")
    packed = packed_for(project, cells("<python> p"), ["model.py"])
    assert sent(packed, project.folder) == {"lazy.py", "model.py"}


def test_a_tracked_link_brings_only_what_is_tracked(project, tmp_path_factory):
    for name, target in {"keys": "credentials.json", "all": "private", "now": "v2"}.items():
        (project.folder / name).symlink_to(target)
    track(project, "v2/table.csv")
    packed_for(project, cells()).bundle.unpack(host := tmp_path_factory.mktemp("host"))
    there = mirrored(host, project.folder)
    assert (there / "now/table.csv").read_text() == "v2/table.csv"
    assert not ((there / "keys").exists() or (there / "all").exists())


def test_a_file_that_was_not_sent_gets_the_remedy(project):
    packed = packed_for(project, cells())

    def said(error):
        return packed.explained(explain(error)).words("command")

    missed = FileNotFoundError(2, "No such file", f"{project.folder}/private/patients.csv")
    assert 'files = ["private/patients.csv"]' in said(missed)
    assert 'files = ["settings.py"]' in said(ModuleNotFoundError("No module named 'settings'"))
    assert said(KeyError("private")) == "KeyError: 'private'"
    assert list(packed.warnings()) == []

    project.write("p.py", "open('credentials.json')")
    packed = packed_for(project, cells())
    assert sent(packed, project.folder) == {"p.py"}
    assert 'files = ["credentials.json"]' in next(packed.warnings()).words("command")


@pytest.mark.parametrize("as_folder", [False, True])
def test_both_sides_of_a_gate_keep_their_private_files(project, tmp_path_factory, as_folder):
    track(project, "table.csv")
    old = tmp_path_factory.mktemp("old")
    for name in ("p.py", "table.csv", "credentials.json", "given.npy"):
        (old / name).write_text("")
    project.write("given.npy")
    selection = Selection(["p.py"], params={"a": ["given.npy"]})
    base = Base(str(old) if as_folder else "HEAD")
    sides = make_sides(base, selection, tmp_path_factory.mktemp("scratch"))
    pair = Pair(*(cells(side.problems[0], a="given.npy")[0] for side in sides))
    packed = pack(project.folder, projects_of(*sides, [pair]), [])
    for side in sides:
        assert sent(packed, side.environment.tree.root) == {"p.py", "table.csv", "given.npy"}
