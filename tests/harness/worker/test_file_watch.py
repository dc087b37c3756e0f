"""A base that misses an ignored file without an error, or reaches into the working tree."""

from pathlib import Path

import pytest
from repositories import QUICK, commit, make_repository

from gradmark.errors import UsageError
from gradmark.gate.file_guard import MissingFileError
from gradmark.gate.loading import load_sides
from gradmark.gate.sides import Base, make_sides
from gradmark.plan.selection import Selection
from gradmark.worker.withheld_files import UnsentFiles


@pytest.fixture
def load_base(project, monkeypatch):
    """With `code` in a module that the problem imports, where no look at its source finds it."""
    project.write(".gitignore", "build\nfast.py\n_version.py\n")
    make_repository(project)
    monkeypatch.chdir(project.folder)
    for name in ("build/model.json", "build/named.json", "mylib/fast.py", "mylib/_version.py"):
        project.write(name, "30")

    def load(code):
        start = "import contextlib, os, shutil\nfrom pathlib import Path\n"
        start += f"HEAD = Path({str(project.folder)!r})\n"
        project.write("mylib/kernel.py", start, code, QUICK)
        project.write("steps.json", "1")
        commit(project)
        project.write("steps.json", "30")
        project.write("mylib/newer.py")
        monkeypatch.delenv("PYTEST_CURRENT_TEST")  # or no two tests could share a fork server
        selection = Selection(["benchmarks/p.py"])
        with project.setup.open_pool(selection) as pool:
            base, _ = make_sides(Base("HEAD"), selection, pool.scratch)
            [loaded] = load_sides(pool, [base], selection)
        return [each.name for each in loaded.problems], loaded.loaded[0].error

    return load


@pytest.mark.parametrize(
    ("code", "entry"),
    [
        ("os.path.exists('build/model.json')", "build/model.json"),
        ("with contextlib.suppress(OSError): open('build/model.json')", "build/model.json"),
        ("[*Path('build').glob('*.json')]", "build"),
        ("with contextlib.suppress(ImportError): from . import fast", "mylib/fast.py"),
    ],
)
def test_a_fallback_for_an_ignored_file_stops_the_gate(load_base, code, entry):
    with pytest.raises(MissingFileError) as stop:
        load_base(code)
    assert f'files = ["{entry}"]' in str(stop.value)


@pytest.mark.parametrize(
    ("code", "verb"),
    [
        ("(HEAD / 'build/model.json').read_text()", "read"),
        ("(HEAD / 'steps.json').read_text()", "read"),
        ("with contextlib.suppress(Exception): open(HEAD / 'build/model.json', 'w')", "change"),
        ("os.replace('steps.json', HEAD / 'build/model.json')", "change"),
        ("shutil.rmtree(HEAD / 'build')", "change"),
        ("import sqlite3; sqlite3.connect(HEAD / 'build/model.json')", "change"),
    ],
)
def test_an_absolute_path_does_not_reach_the_working_tree(project, load_base, code, verb):
    with pytest.raises(UsageError, match=f"the base tried to {verb} {project.folder}/"):
        load_base(code)
    assert (project.folder / "build/model.json").read_text() == "30"


@pytest.mark.parametrize(("use", "verb"), [("read_text()", "read"), ("write_text('1')", "change")])
def test_nor_does_it_reach_what_a_link_there_leads_to(
    project, load_base, tmp_path_factory, use, verb
):
    far = tmp_path_factory.mktemp("scratch") / "model.json"
    far.write_text("30")
    (project.folder / "build/scratch").symlink_to(far.parent)
    with pytest.raises(UsageError, match=f"the base tried to {verb} {project.folder}/"):
        load_base(f"(HEAD / 'build/scratch/model.json').{use}")
    assert far.read_text() == "30"


def test_a_base_may_build_its_own_files_and_read_what_is_the_same(project, load_base):
    project.write("pyproject.toml", '[tool.gradmark]\nfiles = ["build/named.json"]')
    harmless = """
        if not Path("build/model.json").exists():
            shutil.copyfile("steps.json", "build/model.json")
        (HEAD / "build/named.json").read_text(), (HEAD / "pyproject.toml").read_text()
        os.path.exists("build/nowhere")
        with contextlib.suppress(ImportError):
            from . import _version
        with contextlib.suppress(ImportError):
            from . import newer
        """
    assert load_base(harmless) == (["loss"], None)


def test_a_host_does_not_miss_the_bytecode_in_a_folder_that_was_not_sent_whole():
    unsent = UnsentFiles(["/host/src"])
    paths = ["/host/src", "/host/src/a.npy", "/host/src/__pycache__/a.pyc", "/host/src2"]
    assert [unsent.withholds(Path(path)) for path in paths] == [True, True, False, False]
