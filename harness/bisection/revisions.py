"""The revisions that have been tried. Each is fetched once, and its problems are loaded once."""

from collections.abc import Callable

from gradmark.bisection.history import RevisionHistory
from gradmark.gate.loading import LoadedSide, load_sides
from gradmark.gate.pairing import Pairing, pair_up
from gradmark.gate.sides import Side
from gradmark.plan.selection import Selection
from gradmark.processes.pool import WorkerPool
from gradmark.reports.text.changes import listed


class Revisions:
    def __init__(
        self,
        history: RevisionHistory,
        pool: WorkerPool,
        selection: Selection,
        say: Callable[[str], None],
    ) -> None:
        self.history, self._pool, self._selection, self._say = history, pool, selection, say
        self._fetched: dict[str, Side] = {}
        self._loaded: dict[str, LoadedSide] = {}
        self._lent: set[str] = set()

    def pairing(self, base: str, head: str) -> Pairing:
        """Raises a LoadError if one cannot be had, or neither can be loaded."""
        new = [revision for revision in (base, head) if revision not in self._loaded]
        sides = load_sides(self._pool, [self._fetch(each) for each in new], self._selection)
        for revision, loaded in zip(new, sides, strict=True):
            self._loaded[revision] = loaded
            self._tell_of_loan(loaded.side)
        return pair_up(self._loaded[base], self._loaded[head], self._selection)

    def side(self, revision: str) -> Side:
        """Of one that has been paired."""
        return self._loaded[revision].side

    def _fetch(self, revision: str) -> Side:
        if revision not in self._fetched:
            self._fetched[revision] = self.history.side(revision)
        return self._fetched[revision]

    def _tell_of_loan(self, side: Side) -> None:
        lent = side.loan.lent if side.loan else []
        if names := [name for name in lent if name not in self._lent]:
            self._lent.update(names)
            self._say(f"A commit that lacks it gets a copy of today's {listed(names)}.")
