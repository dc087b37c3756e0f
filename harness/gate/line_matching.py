"""Which line of the head a line of the base has become, though lines have moved or been edited."""

import difflib
import linecache
from collections.abc import Iterable
from pathlib import Path

from gradmark.processes.environment import WorkerEnvironment
from gradmark.source_lines import frame_of

MIN_SIMILARITY = 0.5  # of a line that was edited

_Frame = tuple[Path, int]


class LineMatching:
    """Of the lines that two profiles name, each as `file:line`."""

    def __init__(
        self,
        base: WorkerEnvironment,
        head: WorkerEnvironment,
        old_lines: Iterable[str],
        new_lines: Iterable[str],
    ) -> None:
        linecache.checkcache()
        self._roots = [Path(each.tree.root) for each in (base, head) if each.tree]
        self._diffs: dict[Path, dict[int, int]] = {}
        old = {line: frame_of(line, base.folder) for line in old_lines}
        new = {frame_of(line, head.folder): line for line in new_lines}
        self._matches: dict[str, str] = {}
        for line, frame in old.items():
            unmoved = self._by_diff(frame)
            if unmoved in new:
                self._matches[line] = new.pop(unmoved)
        self._match_by_text(old, new, 1.0)  # moved, perhaps to another file
        self.edited = set(new.values())  # or added
        self._match_by_text(old, new, MIN_SIMILARITY)

    def in_head(self, old_line: str | None) -> str | None:
        """A line that is gone gets a name that no line of the head has."""
        return old_line and self._matches.get(old_line, f"{old_line} in the base")

    def _by_diff(self, frame: _Frame) -> _Frame:
        """Its line is 0 if the diff does not keep it."""
        path, line = frame
        if not (self._roots and path.is_relative_to(self._roots[0])):
            return frame
        in_head = self._roots[1] / path.relative_to(self._roots[0])
        if path not in self._diffs:
            self._diffs[path] = _kept_lines(path, in_head)
        return in_head, self._diffs[path].get(line, 0)

    def _match_by_text(self, old: dict[str, _Frame], new: dict[_Frame, str], least: float) -> None:
        """The most similar first. What it matches is taken out of `new`."""
        candidates = [
            (difflib.SequenceMatcher(None, _text(frame), _text(other)).ratio(), line, other)
            for line, frame in old.items()
            if line not in self._matches
            for other in new
        ]
        for similarity, line, other in sorted(candidates, reverse=True):
            if similarity >= least and line not in self._matches and other in new:
                self._matches[line] = new.pop(other)


def _kept_lines(old_file: Path, new_file: Path) -> dict[int, int]:
    """The number in the new file of each line of the old one that a diff keeps."""
    old = [line.strip() for line in linecache.getlines(str(old_file))]
    new = [line.strip() for line in linecache.getlines(str(new_file))]
    blocks = difflib.SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks()
    return {it.a + at: it.b + at for it in blocks for at in range(1, it.size + 1)}


def _text(frame: _Frame) -> str:
    return linecache.getline(str(frame[0]), frame[1]).strip()
