"""The code that a record holds, by file and line, and links from a result to its line."""

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup, escape

from gradmark.results.record.cell import Cell
from gradmark.results.record.details import KERNEL, TRANSLATION
from gradmark.results.record.run import Run


@dataclass(frozen=True)
class Listing:
    title: str
    place: str  # of its first line, if that is known
    lines: list[tuple[int | None, str | None, str]]  # each one's number, anchor and text


class Sources:
    """Of one run. A line that stands in two listings is linked in the first."""

    def __init__(self, run: Run, prefix: str) -> None:
        self._prefix, self._anchors = prefix, dict[str, str]()
        self.by_problem = {
            each.get("name"): [*self._of_problem(each)] for each in run.header.problems
        }
        self.excerpts = list(self._excerpts(run))
        files = sorted({place.rpartition(":")[0] for place in self._anchors}, key=len, reverse=True)
        self._place = re.compile(rf"(?<![\w./-])((?:{'|'.join(map(re.escape, files))}):\d+)")

    def linked(self, text: str) -> Markup:
        """The text, escaped, with each `file:line` that is listed as a link."""
        return Markup("").join(
            Markup('<a href="#{}">{}</a>').format(self._anchors[part], part)
            if part in self._anchors
            else escape(part)
            for part in self._place.split(text)
        )

    def _of_problem(self, problem: dict[str, Any]) -> Iterator[Listing]:
        functions = [
            (f"Source of the {each['kind']} {each['name']}", each["name"], each.get("code"))
            for each in problem.get("implementations", [])
        ]
        hooks = problem.get("hooks", {})
        functions += [(f"Source of its {role}", role, code) for role, code in hooks.items()]
        for title, name, code in functions:
            file, _, first = problem.get("places", {}).get(name, "").rpartition(":")
            if code and first.isdecimal():
                yield self._listing(title, file, dict(enumerate(_lines(code), int(first))))
            elif code:  # an older record does not say where it stands
                yield Listing(title, "", [(None, None, text) for text in _lines(code)])

    def _excerpts(self, run: Run) -> Iterator[Listing]:
        by_file: dict[str, dict[int, str]] = {}
        for each in run.excerpts:
            lines = dict(enumerate(_lines(each.code), each.line))
            if f"{each.file}:{each.named}" not in self._anchors:
                by_file.setdefault(each.file, {}).update(lines)
        for file, lines in sorted(by_file.items()):
            yield self._listing("Lines that are named above", file, dict(sorted(lines.items())))

    def _listing(self, title: str, file: str, lines: dict[int, str]) -> Listing:
        listed: list[tuple[int | None, str | None, str]] = []
        for before, number in itertools.pairwise([min(lines) - 1, *lines]):
            if number > before + 1:
                listed.append((None, None, "…"))
            anchor = None
            if (place := f"{file}:{number}") not in self._anchors:
                anchor = self._anchors[place] = f"{self._prefix}-{len(self._anchors)}"
            listed.append((number, anchor, lines[number]))
        return Listing(title, f"{file}:{min(lines)}", listed)


def generated(group: Sequence[Cell]) -> Iterator[tuple[Listing, list[Cell]]]:
    """Each kernel, and each translation once, with the cells that ran it."""
    translations: dict[tuple[str, str], list[Cell]] = {}
    for cell in group:
        if code := _code(cell, KERNEL):
            yield _whole(f"The kernel that {cell.identity.backend} generated", code), [cell]
        if code := _code(cell, TRANSLATION):
            translations.setdefault((cell.identity.variant, code), []).append(cell)
    for (variant, code), cells in translations.items():
        yield _whole(f"The translation of {variant}", code), cells


def _code(cell: Cell, name: str) -> str | None:
    if name in cell.arrays and not cell.is_workload:
        with contextlib.suppress(ValueError):  # a damaged one is left out
            return cell.arrays[name].to_numpy().tobytes().decode()
    return None


def _whole(title: str, code: str) -> Listing:
    return Listing(title, "", [(at, None, text) for at, text in enumerate(_lines(code), start=1)])


def _lines(code: str) -> list[str]:
    return code.removesuffix("\n").split("\n")
