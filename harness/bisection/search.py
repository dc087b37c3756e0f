"""Which revisions to try. It measures nothing itself, so a resumed search takes the same path."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from gradmark.results.record.bisection import Role, State

Chain = Sequence[str]  # revisions, each a parent of the next


@dataclass(frozen=True)
class Bracket:
    """The change came after `before`, with one of the `suspects`."""

    before: str
    suspects: list[str]
    confirmed: bool


@dataclass(frozen=True)
class Search:
    judge: Callable[[Role, str, str], State]  # a base, and a head
    branches: Callable[[str, str], list[Chain]]  # what a revision merges into that parent of it
    hints: Collection[str] = ()  # where other cells have changed, so worth trying first
    can_recur: bool = True

    def changes(self, chain: Chain) -> Iterator[Bracket]:
        """Every change along a chain whose two ends are known to differ, the oldest first."""
        while chain:
            same, changed = self._narrow(chain)
            yield from self._blame(chain[same], list(chain[same + 1 : changed + 1]))
            chain = self._rest(chain[changed:])

    def _narrow(self, chain: Chain) -> tuple[int, int]:
        """The last position that is like the first, and the next that is known to differ."""
        same, changed = 0, len(chain) - 1
        unknown: set[int] = set()
        while untried := [at for at in range(same + 1, changed) if at not in unknown]:
            hinted = [at for at in untried if chain[at] in self.hints]
            at = hinted[0] if hinted else untried[len(untried) // 2]
            match self.judge("search", chain[0], chain[at]):
                case "same":
                    same = at
                case "changed":
                    changed = at
                case _:
                    unknown.add(at)
        return same, changed

    def _blame(self, before: str, suspects: list[str]) -> Iterator[Bracket]:
        """A merge is to blame only if none of the branches that it brings in is."""
        branches = self.branches(before, suspects[0]) if len(suspects) == 1 else []
        states = [self.judge("branch", branch[0], branch[-1]) for branch in branches]
        for branch, state in zip(branches, states, strict=True):
            if state == "changed":
                yield from self.changes(branch)
            elif state != "same":
                suspects = [*branch[1:], *suspects]
        if "changed" not in states:
            confirmed = self.judge("confirm", before, suspects[-1]) == "changed"
            yield Bracket(before, suspects, confirmed)

    def _rest(self, chain: Chain) -> Chain:
        """The part after a change, if it holds another. It starts where there are figures."""
        if not self.can_recur:
            return []
        for start in range(len(chain) - 1):
            state = self.judge("rest", chain[start], chain[-1])
            if state != "skipped":
                return chain[start:] if state == "changed" else []
        return []
