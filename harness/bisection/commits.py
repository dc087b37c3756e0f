"""A range of commits, each copied out of git and given the working tree's problem files."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from gradmark.bisection.benchmark_files import benchmark_files
from gradmark.bisection.search import Chain
from gradmark.errors import UsageError
from gradmark.gate.checkout import copy_commit, make_folder
from gradmark.gate.layout import problem_files
from gradmark.gate.sides import Side, side_in
from gradmark.plan.selection import Selection
from gradmark.processes import git
from gradmark.reports.text.bisection import short
from gradmark.reports.text.changes import listed


class Commits:
    def __init__(self, selection: Selection, scratch: Path, say: Callable[[str], None]) -> None:
        here = Path.cwd().resolve()
        repository = git.top_level(here)
        if repository is None:
            raise UsageError(
                f"git finds no repository here: bisect in your checkout, or give --package for a "
                f"library's versions. Git says: {git.why_no_repository(here)}"
            )
        self._repository, self._selection, self._scratch = repository, selection, scratch.resolve()
        files = problem_files(selection.problems, here)
        self._problem_files = [file for file in files if file.is_relative_to(repository)]
        self._say = say
        self._lent: list[Path] = []

    def chain(self, good: str, bad: str) -> Chain:
        bad = bad or "HEAD"
        first, last = self._commit(good), self._commit(bad)
        if first == last:
            raise UsageError(f"{good} and {bad} are one commit: give an older GOOD")
        if chain := git.chain(self._repository, first, last):
            self._choose_files_to_lend(first)
            return chain
        fork = git.merge_base(self._repository, first, last)
        if fork == last:
            raise UsageError(f"{good} comes after {bad}: give the older one first, {bad}..{good}")
        remedy = f"start from their fork, {short(fork)}" if fork else "fetch the history between"
        raise UsageError(f"{good} is no ancestor of {bad}: {remedy}")

    def branches(self, parent: str, revision: str) -> list[Chain]:
        tips = [each for each in git.parents(self._repository, revision) if each != parent]
        forks = {tip: git.merge_base(self._repository, parent, tip) for tip in tips}
        chains = [git.chain(self._repository, fork, tip) for tip, fork in forks.items() if fork]
        return [chain for chain in chains if chain]

    def subject(self, revision: str) -> str:
        return git.subject(self._repository, revision)

    def side(self, revision: str) -> Side:
        root = self._scratch / revision[:12]
        copy_commit(self._repository, revision, root)
        for file in self._lent:
            self._lend(file, root)
        title = f"commit {short(revision)}"
        return side_in(root, self._repository, self._selection, title, self._scratch)

    def _commit(self, ref: str) -> str:
        if commit := git.commit_of(self._repository, ref):
            return commit
        raise git.missing_ref(self._repository, ref)

    def _choose_files_to_lend(self, good: str) -> None:
        """The same for every commit, so that they cannot make two commits differ."""
        in_good = git.files_of(self._repository, good)
        values = [str(value) for given in self._selection.params.values() for value in given]
        found = (benchmark_files(file, values, in_good) for file in self._problem_files)
        self._lent = list(dict.fromkeys(file for files in found for file in files))
        if names := [os.path.relpath(file) for file in self._lent]:
            self._say(f"Every commit gets today's {listed(names)}.")

    def _lend(self, file: Path, root: Path) -> None:
        target = root / file.relative_to(self._repository)
        if make_folder(target.parent, root) and not target.is_dir():
            target.unlink(missing_ok=True)
            shutil.copy2(file, target)
