"""What a base, or a commit of a bisection, gets of the files that git does not track."""

from pathlib import Path
from typing import Literal

import pytest
from repositories import BISECT, GATE, KERNEL, PROBLEM, commit, everything_in, git, make_repository

import gradmark
from gradmark.errors import UsageError
from gradmark.gate.file_guard import MissingFileError
from gradmark.gate.sides import Base, make_sides
from gradmark.plan.selection import Selection
from gradmark.problems.description import describe
from gradmark.user_files.named import parameter_texts
from gradmark.worker.faults import explain


@pytest.fixture
def repository(project, one_process, monkeypatch):
    project.write(".gitignore", "data\nbuild\nout\n*.npy\n_version.py\n")
    monkeypatch.chdir(project.folder)
    return make_repository(project)


@pytest.fixture
def base_of(tmp_path_factory):
    def base(*values, tree="HEAD", problem="benchmarks/p.py"):
        selection = Selection([problem], params={"data": list(values)})
        return make_sides(Base(tree), selection, tmp_path_factory.mktemp("scratch"))[0]

    return base


def root_of(side):
    return Path(side.environment.tree.root)


def names_in(folder):
    return {str(path.relative_to(folder)) for path in everything_in(folder)}


def test_only_what_is_named_is_lent_and_as_a_copy(repository, base_of):
    tracked = names_in(root_of(base_of()))
    repository.write("pyproject.toml", '[tool.gradmark]\nfiles = ["out/*.txt", "absent"]')
    for name in "a.npy b.npy benchmarks/c.npy build/model.json out/x.txt out/y.bin new.csv".split():
        repository.write(name, "today's")
    base = base_of("a.npy", "c.npy", "new.csv", ".", "", "..", "adam", "x" * 5000, "\0")
    lent = {"a.npy", "benchmarks/c.npy", "new.csv", "out/x.txt"}
    assert names_in(root_of(base)) - tracked == set(base.loan.lent) == lent
    for name in lent:
        (root_of(base) / name).write_text("the base's")
        assert (repository.folder / name).read_text() == "today's"


def test_a_named_folder_gives_its_data_but_no_link_and_no_code(
    repository, base_of, tmp_path_factory
):
    repository.write("steps.json", "1")
    commit(repository)
    repository.write("steps.json", "30")
    data, elsewhere = repository.folder / "data", tmp_path_factory.mktemp("elsewhere")
    for name in ("table.csv", "lib/libfast.so.1", "lib/weights.bin", "generated.py", "tool"):
        repository.write(f"data/{name}", "#!/bin/sh").chmod(0o755)
    (elsewhere / "far.csv").write_text("far")
    links = {"far": elsewhere, "up": "..", "self": "self", "gone": "no", "steps": "../steps.json"}
    links["built"] = repository.write("build/model.json").parent
    for name, target in links.items():
        (data / name).symlink_to(target)

    copy = root_of(base_of("data")) / "data"
    assert names_in(copy) == {"table.csv", "lib/weights.bin", "far/far.csv", "steps"}
    assert not any(path.is_symlink() for path in copy.rglob("*"))
    assert (copy / "steps").read_text() == "1"


def test_no_tracked_link_leads_out_of_the_copy(repository, base_of, tmp_path_factory):
    here, outside = repository.folder, tmp_path_factory.mktemp("outside")
    (outside / "kept").write_text("kept")
    repository.write("v2.npy", "v2")
    links = {
        "absolute": here / "mylib/kernel.py",
        "round": f"../{here.name}/mylib/kernel.py",
        "current": "v2.npy",
        "outside": outside,
    }
    for name, target in links.items():
        (here / name).symlink_to(target)
    commit(repository)
    root = root_of(base_of("current", "outside/kept"))
    for name in ("absolute", "round"):
        assert (root / name).resolve() == root / "mylib/kernel.py"
    assert all((root / name).resolve().is_relative_to(root) for name in links)
    assert [(root / name).read_text() for name in ("current", "outside/kept")] == ["v2", "kept"]


def test_a_path_that_leaves_the_bases_folder_still_leads_to_a_copy(
    repository, base_of, tmp_path_factory, monkeypatch
):
    inside, outside = repository.write("a.npy", "a"), tmp_path_factory.mktemp("outside") / "b.npy"
    outside.write_text("b")
    monkeypatch.chdir(repository.folder / "benchmarks")
    given = {
        str(inside): "a",
        "../a.npy": "a",
        f"../../{repository.folder.name}/a.npy": "a",
        str(outside): "b",
        f"../../{outside.parent.name}/b.npy": "b",
    }
    base = base_of(*given, problem="p.py")
    for text, contents in given.items():
        path = base.environment.folder / base.loan.renamed.get(text, text)
        assert path.read_text() == contents
        assert not (path.samefile(inside) or path.samefile(outside))


def test_a_submodules_ignored_file_is_lent_only_by_name(repository, base_of):
    repository.write("inner/.gitignore", "*.bin")
    for command in ("init", "add --all", "commit --message first"):
        git(repository, "-C", "inner", *command.split())
    commit(repository)
    repository.write("inner/named.bin")
    repository.write("inner/other.bin")
    assert names_in(root_of(base_of("inner/named.bin")) / "inner") == {".gitignore", "named.bin"}


def test_nothing_is_put_into_a_base_that_is_a_folder(repository, base_of, tmp_path_factory):
    old, data = tmp_path_factory.mktemp("old"), repository.write("a.npy", "a")
    base = base_of("a.npy", str(data), tree=str(old))
    assert not [*old.iterdir()]
    assert not Path(base.loan.renamed[str(data)]).samefile(data)
    with pytest.raises(MissingFileError, match="copy it there"):
        base.guard.require_files_of(explain(FileNotFoundError("a.npy not found.")))


@pytest.mark.parametrize(
    ("kind", "message", "entry"),
    [
        (FileNotFoundError, "[Errno 2] No such file or directory: '{}/data/a b'", "data/a b"),
        (FileNotFoundError, "data/x.csv not found.", "data/x.csv"),
        (FileNotFoundError, "[Errno 2] No such file or directory: 'data/to-write'", "data"),
        (OSError, "{}/build/k.so: cannot open shared object file", "build/k.so"),
        (ModuleNotFoundError, "No module named 'mylib._version'", "mylib/_version.py"),
        (
            ImportError,
            "cannot import name '_version' from partially initialized module 'mylib'",
            "mylib/_version.py",
        ),
        (ModuleNotFoundError, "No module named 'out'", "out/**/*"),
        (KeyError, "'data'", None),
        (ModuleNotFoundError, "No module named 'mylib.newer'", None),
        (FileNotFoundError, "nowhere.csv not found.", None),
    ],
)
def test_an_error_about_an_unnamed_file_says_how_to_name_it(
    repository, base_of, kind, message, entry
):
    for name in ("data/a b", "data/x.csv", "build/k.so", "mylib/_version.py", "out/__init__.py"):
        repository.write(name)
    git(repository, "add", repository.write("mylib/newer.py"))
    base = base_of()
    cause = explain(kind(message.format(root_of(base))))
    if entry is None:
        base.guard.require_files_of(cause)
        return
    with pytest.raises(MissingFileError) as stop:
        base.guard.require_files_of(cause)
    assert f'files = ["{entry}"] under [tool.gradmark] in pyproject.toml' in str(stop.value)


def test_a_path_too_long_for_a_message_is_still_found(repository, base_of):
    name = f"data/{'a' * 200}/{'b' * 200}.csv"
    repository.write(name)
    cause = explain(FileNotFoundError(2, "No such file or directory", name))
    with pytest.raises(MissingFileError, match=f"lacks {name},"):
        base_of().guard.require_files_of(cause)


def test_a_module_built_onto_the_import_path_is_no_missing_library(
    repository, base_of, monkeypatch
):
    monkeypatch.syspath_prepend(repository.write("build/lib/made.py").parent)
    with pytest.raises(MissingFileError, match=r"lacks build/lib/made\.py"):
        base_of().guard.require_files_of(explain(ModuleNotFoundError("No module named 'made'")))


def test_a_choice_that_is_a_word_names_no_file():
    def inputs(rng, logger: Literal["none", "wandb"] = "wandb", data="train"):
        return {"x": rng.normal(size=3)}

    @gradmark.problem(inputs, wrt="x")
    def squares(xp, x):
        return x @ x

    problem = describe(squares, "p.py")
    assert [*parameter_texts(problem, {"logger": "wandb", "data": "train"})] == ["train"]


def test_an_ignored_problem_file_is_not_taken_for_a_new_one(repository, base_of):
    repository.write("build/p.py", PROBLEM)
    with pytest.raises(MissingFileError, match=r"build/p\.py"):
        base_of(problem="build/p.py")


def test_a_mistyped_list_of_files_is_an_error(repository, base_of):
    repository.write("pyproject.toml", '[tool.gradmark]\nfiles = "data"')
    with pytest.raises(UsageError, match="must be a list of paths"):
        base_of()


def with_inputs(parameters, line):
    start = f"HERE = Path(__file__).parent\ndef inputs(rng, n=50{parameters}):\n    {line}"
    return "from pathlib import Path" + PROBLEM.replace("def inputs(rng, n=50):", start)


def test_a_base_that_overwrites_its_files_meets_the_head_and_harms_nothing(repository):
    parameters = ", a=HERE / 'a.npy', b=str(HERE / 'b.npy'), c=''"
    reading = "[Path(it).read_text() for it in (a, b, c)]"
    writing = f"{reading}; [Path(it).write_text('old') for it in (a, b, c)]"
    repository.write("benchmarks/p.py", with_inputs(parameters, writing))
    commit(repository)
    repository.write("benchmarks/p.py", with_inputs(parameters, reading))
    files = [repository.write(f"benchmarks/{name}.npy", "precious") for name in "abc"]
    found = repository.json(f"{GATE} --base HEAD --param c={files[2]}")
    assert [cell["time"]["ratio"] > 0 for cell in found["cells"]] == [True]
    assert sorted(found["lent"]) == [f"benchmarks/{name}.npy" for name in "abc"]
    assert {file.read_text() for file in files} == {"precious"}


@pytest.mark.parametrize(
    ("line", "entry"),
    [
        ("gradmark.read_data('/'.join(['data', 'x' + '.csv']))", "data/x.csv"),
        ("n = 40 + len([*Path('data').glob('*.csv')])", "data"),
        ("(HERE.parent / 'data' / ('x' + '.csv')).is_file()", "data/x.csv"),
    ],
)
def test_a_base_that_misses_a_file_stops_the_gate(repository, line, entry):
    repository.write("benchmarks/p.py", with_inputs("", line))
    git(repository, "add", "--force", repository.write("data/.gitkeep"))
    commit(repository)
    repository.write("data/x.csv", "1,2\n3,4\n")
    said = " ".join(repository.refusal(f"{GATE} --base HEAD").split())
    assert f'files = ["{entry}"]' in said


def test_a_bisection_stops_for_a_file_and_lends_copies_once_it_is_named(repository):
    writing = "open('out/model.txt', 'r+').write('old'); open('benchmarks/log.txt', 'w').close()"
    repository.write("benchmarks/p.py", with_inputs("", writing))
    good = commit(repository)
    repository.write("mylib/kernel.py", KERNEL.format("1 / 0"))
    bad = commit(repository)
    files = [repository.write(name, "precious") for name in ("out/model.txt", "benchmarks/log.txt")]
    command = f"{BISECT} {good}.. --json"
    assert 'files = ["out/model.txt"]' in repository.refusal(command)

    repository.write("pyproject.toml", '[tool.gradmark]\nfiles = ["out/model.txt"]')
    done = repository.bench(command)
    assert f'"culprit": "{bad}"' in done.stdout
    assert "a copy of today's out/model.txt" in done.stderr
    assert {file.read_text() for file in files} == {"precious"}
