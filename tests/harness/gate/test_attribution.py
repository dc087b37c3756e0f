"""Where a regression is. The planted line has four of its function's seven operations."""

import pytest
from measurers import costing
from repositories import commit, git

from gradmark.gate.attribution import slower_operations
from gradmark.gate.line_matching import LineMatching
from gradmark.processes.environment import WorkerEnvironment
from gradmark.results.record.details import ProfileRow
from gradmark.source_tree import SourceTree

PROBLEM = """
import gradmark
from model import model

@gradmark.problem(lambda rng: {"x": rng.normal(size=5000)}, wrt="x")
def loss(xp, x):
    return model(xp, x)
"""
BEFORE = """\
def model(xp, x):
    y = x * 2
    return xp.sum(y * y)
"""
AFTER = """\
# Every line moves.

def model(xp, x):
    y = x * 2
    y = xp.sin(xp.sin(xp.sin(xp.sin(y))))
    return xp.sum(y * y)
"""


def gate(project, after, options):
    project.write("sub,dir/p.py", PROBLEM)
    project.write("sub,dir/model.py", BEFORE)
    git(project, "init")
    commit(project)
    project.write("sub,dir/model.py", after)
    project.write("sub,dir/mylib/kernel.py", costing(time_s=1.0))
    project.folder /= "sub,dir"
    return project.bench(f"gate --problem p.py --base HEAD --out g.jsonl {options}", 1).stdout


@pytest.mark.parametrize(
    "backend",
    [pytest.param(name, marks=pytest.mark.slow) for name in ("jax-reverse", "torch-reverse")],
)
def test_the_first_change_is_the_planted_line(project, one_process, backend):
    gate(project, AFTER, f"--backend {backend}")
    [comparison] = project.lines("g.jsonl", "comparison")
    assert comparison["changes"][0]["line"] == "model.py:5"
    assert comparison["saved"][0]["line"] == "model.py:5"


def test_the_line_reaches_every_output(project, one_process, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    options = "--backend autograd-reverse --markdown g.md"
    shown = gate(project, AFTER, options)
    [comparison] = project.lines("g.jsonl", "comparison")
    first, kept = comparison["changes"][0], comparison["saved"]
    assert (first["line"], first["base_s"]) == ("model.py:5", 0)
    assert kept == [{"line": "model.py:5", "base": 0, "head": 4 * 5000 * 8}]
    assert "::error file=sub%2Cdir/model.py,line=5,title=" in shown
    project.bench("report g.jsonl")
    for text in (shown, *((project.folder / name).read_text() for name in ("g.md", "report.html"))):
        assert "model.py:5" in text.partition("keep more for the backward pass")[2]


def test_lines_are_matched_though_moved_edited_or_put_in_another_file(tmp_path):
    def side(name, **files):
        (root := tmp_path / name).mkdir()
        for stem, lines in files.items():
            (root / f"{stem}.py").write_text("\n".join(lines))
        places = [f"{stem}.py:{at + 1}" for stem in files for at in range(len(files[stem]))]
        return WorkerEnvironment(folder=root, tree=SourceTree(name, str(root), "", [], [])), places

    twice, edited, leaves = "h = tanh(h)", "loss = mean(h - target)", "k = gather(table, ids)"
    base, old = side("base", a=[twice, "b = 1", twice, edited, leaves, "gone()"])
    head, new = side(
        "head", a=["new = exp(x)", twice, "b = 1", twice, edited + " * 2"], b=[f"    {leaves}"]
    )
    matching = LineMatching(base, head, old, new)
    assert [*map(matching.in_head, old[:5])] == ["a.py:2", "a.py:3", "a.py:4", "a.py:5", "b.py:1"]
    assert matching.in_head(old[5]) not in new
    assert matching.edited == {"a.py:1", "a.py:5"}


@pytest.mark.parametrize("whole", ["sine_and_cosine", "cosine"])
def test_the_parts_of_a_split_kernel_are_not_new_work(tmp_path, whole):
    def row(name, line, seconds):
        return ProfileRow(name, "forward", f"a.py:{line}", 1, seconds, seconds, seconds)

    (tmp_path / "a.py").write_text("y = sin(x)\nz = max(y)")
    side, lines = WorkerEnvironment(folder=tmp_path), ["a.py:1", "a.py:2"]
    base = [row(whole, 1, 20), row("max", 2, 1)]
    head = [row("cosine", 1, 10), row("sine", 1, 10), row("max", 2, 3)]
    [change] = slower_operations(base, head, LineMatching(side, side, lines, lines))
    assert (change.name, change.base_s, change.head_s) == ("max", 1, 3)
