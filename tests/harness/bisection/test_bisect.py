"""Bisection on real git histories and wheels. Planted changes are gross, so none needs luck."""

import itertools
import signal
import zipfile

import pytest
from repositories import KERNEL, PROBLEM, QUICK, commit, everything_in, git, make_repository
from support import make_cell, wait_until

from gradmark.bisection.benchmark_files import benchmark_files
from gradmark.bisection.goal import Goal
from gradmark.bisection.search import Bracket, Search
from gradmark.reports.text.bisection import conclusions
from gradmark.results.compare.thresholds import DEFAULTS
from gradmark.results.record.bisection import Bisection, RevisionGate, Suspects
from gradmark.results.record.comparison import Change, Comparison

BISECT = "bisect --problem benchmarks/p.py --backend numpy-rule --threshold 300%"
UNIMPORTABLE = "import a_module_that_is_gone"


def hungry(mebibytes):
    return KERNEL.format(f"np.empty({mebibytes} << 17)")


def history(project, *kernels):
    """The hashes, from that of a quick kernel on."""
    make_repository(project)
    hashes = [git(project, "rev-parse", "HEAD").strip()]
    for number, kernel in enumerate(kernels, start=1):
        project.write("mylib/kernel.py", kernel)
        hashes.append(commit(project, f"change {number} [bold]<b>"))
    return hashes


def search_over(levels, unknown=None):
    """Revisions are positions, and one has changed if its level is higher."""

    def judge(role, base, head):
        return (
            unknown[head]
            if head in (unknown or {})
            else ("changed" if levels[int(head)] > levels[int(base)] else "same")
        )

    chain = [*map(str, range(len(levels)))]
    return list(Search(judge, lambda parent, revision: []).changes(chain))


def test_every_pair_of_slowdowns_is_found_in_order():
    for places in itertools.combinations_with_replacement(range(1, 9), 2):
        levels = [sum(at >= place for place in places) for at in range(9)]
        expected = [Bracket(str(at - 1), [str(at)], True) for at in sorted(set(places))]
        assert search_over(levels) == expected


@pytest.mark.parametrize("state", ["skipped", "undecided"])
def test_a_revision_without_an_answer_is_never_taken_for_good(state):
    for culprit, unknown in itertools.product(range(1, 9), range(1, 8)):
        [found] = search_over([at >= culprit for at in range(9)], {str(unknown): state})
        suspects = {unknown, unknown + 1} if culprit - unknown in (0, 1) else {culprit}
        assert found.suspects == [*map(str, sorted(suspects))]


def test_a_timeout_is_slow_and_an_interval_over_the_threshold_is_undecided():
    def timed(verdict, ratio, ci):
        return Comparison(make_cell().identity, verdict, time=Change(verdict, ratio, ci, 1.05))

    slower = Goal.of(timed("regressed", 1.2, [1.1, 1.3]))
    faster = Goal.of(timed("improved", 0.7, [0.6, 0.8]))
    timeout = Comparison(make_cell().identity, "broken", head_status="timeout")
    assert (slower.state(timeout), faster.state(timeout)) == ("changed", "same")
    assert slower.state(timed("inconclusive", 1.02, [0.9, 1.15])) == "undecided"
    assert faster.state(timed("unchanged", 0.96, [0.9, 1.02])) == "undecided"
    assert faster.state(timed("unchanged", 0.99, [0.97, 1.01])) == "same"


def test_one_cells_culprit_does_not_hide_that_another_is_undecided():
    found, noisy = (make_cell(name).identity for name in ("jax-reverse", "torch-reverse"))
    steps = [
        RevisionGate("ends", "a", "b", "", "changed", "time", Comparison(found, "regressed")),
        RevisionGate(
            "ends", "a", "b", "", "undecided", "time", Comparison(noisy, "inconclusive", "noise")
        ),
    ]
    suspects = [Suspects(found, "regressed", "a", ["b"], ["a change"], True)]
    _, doubt = conclusions(Bisection("a", "b", None, steps, suspects))
    assert doubt.headline.endswith("torch-reverse may change between the two ends.")


def test_a_small_change_halves_the_threshold_and_another_compilation_does_not():
    time = Change("regressed", 1.0609, [1.05, 1.07], 1.05, 1.0, 1.0609)
    compiling = Change("regressed", 1.0, [0.9, 1.1], 1.25, 2.0, 2.0)
    goal = Goal.of(Comparison(make_cell().identity, "regressed", time=time, compile=compiling))
    searching = goal.searching(DEFAULTS)
    assert searching["time"].share == pytest.approx(0.03)
    assert searching["compile"] == DEFAULTS["compile"]


def test_two_regressions_around_a_commit_that_does_not_import(project):
    hashes = history(project, QUICK, UNIMPORTABLE, QUICK, hungry(1), hungry(8))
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


def test_the_code_under_test_is_never_taken_from_the_working_tree(project):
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


def test_a_commit_that_does_not_run_beside_the_change_leaves_two_suspects(project):
    hashes = history(project, UNIMPORTABLE, hungry(1))
    shown = project.bench(f"{BISECT} {hashes[0]}..", 1).stdout
    assert "a_module_that_is_gone" in shown
    suspects = shown.partition("at one of 2 revisions")[2]
    assert all(f"{hashes[at][:8]} change {at} [bold]<b>" in suspects for at in (1, 2))


def test_a_break_is_not_blamed_on_an_earlier_fault_of_another_kind(project):
    wrong = QUICK.replace("2 * x", "3 * x")
    hashes = history(project, QUICK, UNIMPORTABLE, QUICK, wrong)
    found = project.json(f"{BISECT} {hashes[0]}..HEAD")
    assert found["culprits"] == [hashes[4]]
    assert found["steps"][-1]["head_status"] == "wrong"


@pytest.mark.slow
def test_the_culprit_is_found_inside_a_merged_branch(project):
    [first] = history(project)
    git(project, "checkout", "-b", "feature")
    project.write("mylib/kernel.py", hungry(1))
    culprit = commit(project, "on the branch")
    commit(project)
    git(project, "checkout", "main")
    good = commit(project)  # the branch forked before it
    git(project, "merge", "--no-ff", "--no-edit", "feature")
    assert project.json(f"{BISECT} {good}..main")["culprits"] == [culprit]
    assert first[:8] in project.refusal(f"{BISECT} {good}..feature")


@pytest.mark.slow
def test_it_resumes_after_ctrl_c_and_keeps_its_steps(project):
    hashes = history(project, QUICK, hungry(1), hungry(1))
    running = project.start(f"{BISECT} {hashes[0]}..main --out b.jsonl")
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


def test_ends_that_do_not_differ_and_bad_ranges(project):
    hashes = history(project, QUICK)
    assert "the two ends do not differ" in project.bench(f"{BISECT} {hashes[0]}..main", 1).stdout
    assert "GOOD..BAD" in project.refusal(f"{BISECT} main")
    assert "Did you mean main?" in project.refusal(f"{BISECT} HEAD~1..mian")
    assert "the older one first" in project.refusal(f"{BISECT} main..HEAD~1")
    assert "are one commit" in project.refusal(f"{BISECT} main..HEAD")


def write_wheel(folder, name, version, files, needs=""):
    info = f"{name}-{version}.dist-info"
    about = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)
        wheel.writestr(f"{info}/METADATA", about + "".join(f"Requires-Dist: {n}\n" for n in needs))
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")


@pytest.mark.slow
def test_an_improvement_among_releases_with_a_matched_companion(project, tmp_path_factory):
    wheels, cache = tmp_path_factory.mktemp("wheels"), tmp_path_factory.mktemp("cache")
    for version in ["0.8", "0.9", "0.10", "0.11"]:
        files = {
            "mylib/__init__.py": f"import mycore; assert mycore.VERSION == {version!r}",
            "mylib/kernel.py": hungry(1) if version in ("0.8", "0.9") else QUICK,
        }
        write_wheel(wheels, "mylib", version, files, ["numpy", f"mycore=={version}"])
        write_wheel(wheels, "mycore", version, {"mycore.py": f"VERSION = {version!r}"})
    project.write("benchmarks/p.py", PROBLEM)
    env = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels), "XDG_CACHE_HOME": str(cache)}
    done = project.bench(f"{BISECT} 0.8..0.11 --package mylib", env=env)
    assert "improved at mylib 0.10" in done.stdout
    assert "Downloading mycore==0.8, mylib==0.8\n" in done.stderr
    assert f"rm -r {cache}/gradmark/packages" in done.stderr
    assert "cannot be had" in project.refusal(f"{BISECT} 0.7..0.11 --package mylib", env)
