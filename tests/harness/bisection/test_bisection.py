"""Bisection on real git histories."""

import itertools
import signal

import pytest
from measurers import costing
from repositories import (
    BISECT,
    PROBLEM,
    QUICK,
    commit,
    everything_in,
    git,
    history,
    hungry,
    make_repository,
)
from support import wait_until

from gradmark.bisection.benchmark_files import benchmark_files

UNIMPORTABLE = "import a_module_that_is_gone"


def test_two_regressions_around_a_commit_that_does_not_import(project, made_up):
    hashes = history(
        project, QUICK, UNIMPORTABLE, QUICK, costing(mebibytes=1), costing(mebibytes=8)
    )
    project.write("benchmarks/new.py", "import helper", PROBLEM)  # newer than every commit
    project.write("benchmarks/helper.py", "open('benchmarks/data/n.txt').close()")
    project.write("benchmarks/data/n.txt", "")
    before = everything_in(project.folder)
    found = project.json(f"{BISECT.replace('p.py', 'new.py')} {hashes[0]}..main")
    assert (found["culprit"], found["culprits"]) == (hashes[4], hashes[4:])
    gates = [step for step in found["steps"] if step["role"] == "confirm"]
    assert [(step["base"], step["head"]) for step in gates] == [*itertools.pairwise(hashes[3:])]
    assert gates[1]["ratio"] == pytest.approx(8, rel=0.01)
    assert everything_in(project.folder) == before

    project.bench("report")
    page = (project.folder / "report.html").read_text()
    assert f"regressed at {hashes[4][:8]} change 4 [bold]&lt;b&gt;" in page
    assert f"regressed at {hashes[5][:8]}" in project.bench("export --format markdown").stdout


def test_the_code_under_test_is_never_taken_from_the_working_tree(project, one_process):
    optional = "try:\n    from plugin import size\nexcept ImportError:\n    size = 0\n"
    [_, good] = history(project, optional + hungry("size"))
    project.write("p.py", PROBLEM)  # beside the plug-in
    project.write("plugin.py", "size = 1")
    culprit = commit(project)
    project.write("plugin.py", "size = 8")
    done = project.bench(f"{BISECT.replace('benchmarks/', '')} {good}..")
    assert f"regressed at {culprit[:8]}" in done.stdout
    assert "Every commit gets today's p.py.\n" in done.stderr


def test_a_benchmark_is_the_new_files_that_it_names(project):
    make_repository(project)
    project.write("p.py", "import helper, moved, old; open('data/' + name)")
    project.write("helper.py", "from deeper import x")
    for name in "deeper.py moved.py old.py plugin.py data/a.csv given.npy config.txt".split():
        project.write(name, "")
    good = {project.folder / name for name in ("old.py", "src/moved/__init__.py")}
    found = benchmark_files(project.folder / "p.py", ["given.npy"], good)
    names = {str(file.relative_to(project.folder)) for file in found}
    assert names == {"p.py", "helper.py", "deeper.py", "data/a.csv", "given.npy"}


def test_a_commit_that_does_not_run_beside_the_change_leaves_two_suspects(project, made_up):
    hashes = history(project, UNIMPORTABLE, costing(mebibytes=1))
    shown = project.bench(f"{BISECT} {hashes[0]}..", 1).stdout
    assert "a_module_that_is_gone" in shown
    suspects = shown.partition("at one of 2 revisions")[2]
    assert all(f"{hashes[at][:8]} change {at} [bold]<b>" in suspects for at in (1, 2))


def test_a_break_is_not_blamed_on_an_earlier_fault_of_another_kind(project, made_up):
    wrong = costing(failure=("wrong", "its slope is off"))
    hashes = history(project, QUICK, UNIMPORTABLE, QUICK, wrong)
    found = project.json(f"{BISECT} {hashes[0]}..HEAD")
    assert found["culprits"] == [hashes[4]]
    assert found["steps"][-1]["head_status"] == "wrong"


def test_the_culprit_is_found_inside_a_merged_branch(project, made_up):
    [first] = history(project)
    git(project, "checkout", "-b", "feature")
    project.write("mylib/kernel.py", costing(mebibytes=1))
    culprit = commit(project, "on the branch")
    commit(project)
    git(project, "checkout", "main")
    good = commit(project)  # the branch forked before it
    git(project, "merge", "--no-ff", "--no-edit", "feature")
    assert project.json(f"{BISECT} {good}..main")["culprits"] == [culprit]
    assert first[:8] in project.refusal(f"{BISECT} {good}..feature")


def test_it_resumes_after_ctrl_c_and_keeps_its_steps(project, one_process):
    """The real command gates the ends, and then waits for ever in the commit that it tries next."""
    waiting = "import os, signal\nif 'WAIT' in os.environ: signal.pause()\n"
    hashes = history(project, QUICK, waiting + UNIMPORTABLE, UNIMPORTABLE)
    running = project.start(f"{BISECT} {hashes[0]}..main --out b.jsonl", {"WAIT": "yes"})
    wait_until(lambda: project.lines("b.jsonl", "step"), 200)
    running.send_signal(signal.SIGINT)
    assert "bench bisect --resume b.jsonl" in running.communicate(timeout=60)[1]
    assert running.returncode == 130
    kept = project.lines("b.jsonl", "step")
    assert "unfinished bisection" in project.bench("report b.jsonl").stderr

    project.write("benchmarks/p.py", PROBLEM, "# edited")
    assert "has changed since" in project.refusal("bisect --resume b.jsonl")
    project.write("benchmarks/p.py", PROBLEM)
    commit(project, "main moves on")
    assert project.json("bisect --resume b.jsonl")["culprit"] == hashes[2]
    steps = project.lines("b.jsonl", "step")
    assert steps[: len(kept)] == kept
    assert len({(step["role"], step["base"], step["head"]) for step in steps}) == len(steps)


def test_a_resumed_bisection_measures_only_what_its_record_lacks(project, made_up):
    slow = costing(time_s=2e-3)
    hashes = history(project, QUICK, QUICK, slow, slow)
    whole = project.json(f"{BISECT} {hashes[0]}..main --out b.jsonl")
    races_of_the_whole = len(made_up)
    record = project.folder / "b.jsonl"
    lines = record.read_text().splitlines(keepends=True)
    record.write_text("".join(lines[: -len(whole["steps"]) + 1]))
    assert len(project.lines("b.jsonl", "step")) == 2
    made_up.clear()
    assert project.json("bisect --resume b.jsonl") == whole
    assert (whole["culprit"], len(made_up)) == (hashes[3], races_of_the_whole - 2)


def test_an_undecided_revision_gets_processes_until_the_budget_is_spent(project, made_up):
    hashes = history(project, costing(spread=1.5), costing(time_s=2e-3))
    found = project.json(f"{BISECT} {hashes[0]}..main --budget 17", 1)
    [tried] = [step for step in found["steps"] if step["role"] == "search"]
    assert (tried["state"], tried["processes"]) == ("undecided", 8)  # 16 processes, a second each
    assert found["found"][0]["revisions"] == hashes[1:]


def test_ends_that_do_not_differ_and_bad_ranges(project, made_up):
    hashes = history(project, QUICK)
    assert "the two ends do not differ" in project.bench(f"{BISECT} {hashes[0]}..main", 1).stdout
    assert "GOOD..BAD" in project.refusal(f"{BISECT} main")
    assert "Did you mean main?" in project.refusal(f"{BISECT} HEAD~1..mian")
    assert "the older one first" in project.refusal(f"{BISECT} main..HEAD~1")
    assert "are one commit" in project.refusal(f"{BISECT} main..HEAD")
