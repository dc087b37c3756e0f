"""Whether `bench bisect` names the right commit, in generated histories of 16 commits.

One commit at a random place adds a line that makes the gradient about 15% slower, and another
does not import. `python benchmarks/bisecting.py COUNT` runs so many histories.
"""

import random
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median

from support import ARGUMENTS, TINY, bench_json, print_table

COMMITS = 4 if TINY else 16
PROBLEM = """
import gradmark
from model import model

@gradmark.problem(lambda rng: {"x": rng.normal(size=20_000)}, wrt="x")
def loss(xp, x):
    return model(xp, x)
"""
# The planted line repeats the loop's body once more: 1 in 7, less what a call costs anyway.
MODEL = """{notes}
def model(xp, x):
    total = 0
    for scale in range(1, 7):
        total += xp.sum(xp.tanh(scale * x))
    {planted}
    return total
"""
PLANTED = "total += xp.sum(xp.tanh(7 * x))"
ONLY_TIME = '[tool.gradmark]\nmemory = "1000%"\n'  # or the exact memory would find it


def git(folder: Path, *arguments: str) -> str:
    identity = ["-c", "user.name=gradmark", "-c", "user.email=gradmark@example.com"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True).strip()


def make_history(folder: Path, slow: int, unimportable: int) -> list[str]:
    git(folder, "init", "--quiet")
    (folder / "pyproject.toml").write_text(ONLY_TIME)
    hashes = []
    for number in range(COMMITS):
        notes = "# a note\n" * number
        if number == unimportable:
            notes += "import not_there\n"
        planted = PLANTED if number >= slow else ""
        (folder / "model.py").write_text(MODEL.format(notes=notes, planted=planted))
        git(folder, "add", "--all")
        git(folder, "commit", "--quiet", "--message", f"Commit {number}")
        hashes.append(git(folder, "rev-parse", "HEAD"))
    (folder / "problem.py").write_text(PROBLEM)
    return hashes


def trial(rng: random.Random) -> tuple[str, float, float, bool | None]:
    """The outcome, the ends' ratio, the seconds, and whether the first change is the line."""
    slow = rng.randrange(1, COMMITS)
    unimportable = rng.choice([at for at in range(1, COMMITS - 1) if at != slow])
    with tempfile.TemporaryDirectory() as folder:
        hashes, started = make_history(Path(folder), slow, unimportable), time.monotonic()
        options = ["--problem", "problem.py", "--backend", "autograd-reverse"]
        if TINY:  # the ends then count as alike, so there is one gate
            options += ["--budget", "0", "--quick", "--threshold", "1000%"]
        found = bench_json("bisect", f"{hashes[0]}..HEAD", *options, folder=Path(folder))
    if found["culprits"]:
        outcome = "right commit" if found["culprits"] == [hashes[slow]] else "wrong commit"
    elif any(hashes[slow] in each["revisions"] for each in found["found"]):
        outcome = "among the suspects"
        if unimportable == slow - 1:
            outcome += ", as its parent does not run"
    else:
        outcome = "not found"
    changes = next((step["changes"] for step in found["steps"] if step["changes"]), None)
    is_line = changes and changes[0]["line"] == f"model.py:{slow + 6}"
    return outcome, found["steps"][0]["ratio"], time.monotonic() - started, is_line


def main(count: str = "20") -> None:
    rng = random.Random(0)
    outcomes, ratios, seconds, lines = zip(
        *(trial(rng) for _ in range(1 if TINY else int(count))), strict=True
    )
    rows = [*Counter(outcomes).most_common(), ("the planted line comes first", lines.count(True))]
    print_table(["outcome", f"of {len(outcomes)}"], rows)
    print(f"Medians: the ends differ by {median(ratios):.2f}, and it takes {median(seconds):.0f} s")


if __name__ == "__main__":
    main(*ARGUMENTS)
