"""A run: everything that one record holds."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from gradmark.results.record.advice import Advice, Consultation, Finding
from gradmark.results.record.bisection import Bisection
from gradmark.results.record.cell import FINDINGS, MEASURED, Cell, Identity
from gradmark.results.record.comparison import Comparison, ComparisonSet
from gradmark.results.record.details import Excerpt


@dataclass
class Run:
    path: Path
    header: dict[str, Any]
    environments: dict[str, dict[str, Any]] = field(default_factory=dict)
    cells: list[Cell] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    sources: dict[str, str] = field(default_factory=dict)  # digests, by the user's file
    missing_arrays: dict[Identity, set[str]] = field(default_factory=dict)  # if it was cut off
    consultation: Consultation | None = None
    bisection: Bisection | None = None
    excerpts: list[Excerpt] = field(default_factory=list)

    @property
    def has_findings(self) -> bool:
        """Whether a cell is wrong or broken, none was measured, or a check left one unchecked."""
        if self.original:  # a change that fails is no fault of the user's
            return not (self.advice or self.original.status in MEASURED)
        if self.kind == "check" and any(cell.is_unchecked for cell in self.cells):
            return True
        statuses = {cell.status for cell in self.cells}
        return not statuses.isdisjoint(FINDINGS) or statuses.isdisjoint(MEASURED)

    @property
    def timed(self) -> bool:
        return bool(self.header.get("timed", True))

    @property
    def kind(self) -> str:
        """The command that made it; for a gate too, `run`."""
        return "run" if self.timed else "profile" if self.header.get("profiled") else "check"

    @property
    def problems(self) -> list[dict[str, Any]]:
        return list(self.header.get("problems") or [])

    @property
    def git(self) -> dict[str, Any]:
        return dict(self.header.get("git") or {})

    @property
    def label(self) -> str:
        """Its commit, with + for uncommitted changes; or else when it was made."""
        if commit := self.git.get("commit"):
            return str(commit)[:7] + "+" * bool(self.git.get("dirty"))
        return str(self.header.get("time", self.path.name))[:16].replace("T", " ")

    @property
    def shortfall(self) -> list[str]:
        """A warning, if the run was stopped before its end."""
        if self.bisection and self.bisection.found is None:
            return [f"{self.path} is an unfinished bisection: finish it with --resume"]
        planned = self.header.get("planned_cells", 0)
        if len(self.cells) >= planned:
            return []
        return [f"{self.path} has {len(self.cells)} of {planned} cells: finish it with --resume"]

    @property
    def head_cells(self) -> list[Cell]:
        """All the cells of a plain run; of a gate, those of the working tree."""
        return [cell for cell in self.cells if cell.side != "base"]

    @property
    def has_several_hosts(self) -> bool:
        return len({cell.host for cell in self.cells}) > 1

    @property
    def head_environments(self) -> list[dict[str, Any]]:
        used = {cell.environment for cell in self.head_cells}
        return [each for name, each in self.environments.items() if name in used]

    def environment_of(self, cell: Cell) -> dict[str, Any]:
        return self.environments.get(cell.environment or "", {})

    def machine_of(self, cell: Cell) -> str:
        place = self.environment_of(cell)
        hosts = dict.fromkeys(filter(None, [cell.host, place.get("host")]))
        return f"{'/'.join(map(str, hosts))} ({place.get('cpu')}, {place.get('cores')} cores)"

    @property
    def findings(self) -> ComparisonSet | list[Finding] | None:
        """A gate's comparisons, or what `advise` found; None for any other run."""
        return self.consultation.findings if self.consultation else self.comparison_set

    @property
    def advice(self) -> list[Advice]:
        """From `advise`, the best first."""
        return self.consultation.advice if self.consultation else []

    @property
    def original(self) -> Cell | None:
        """The cell that `advise` was asked about."""
        if not self.consultation:
            return None
        wanted = self.consultation.original
        return next((cell for cell in self.cells if cell.identity == wanted), None)

    @property
    def comparison_set(self) -> ComparisonSet | None:
        """None unless the run is a gate."""
        if not (gate := self.header.get("gate")):
            return None
        complete = len(self.comparisons) >= gate["comparisons"]
        sides = gate["base"], gate["head"]
        lent = gate.get("lent", ())
        return ComparisonSet(
            self.comparisons, *sides, gate["differences"], gate["strict"], complete, lent=lent
        )

    def to_json(self) -> dict[str, Any]:
        about = {"path": str(self.path), "environments": list(self.environments.values())}
        data: dict[str, Any]
        data = {"run": self.header | about, "cells": [cell.to_json() for cell in self.cells]}
        data |= self.bisection.to_json() if self.bisection else {}
        return data | (asdict(self.consultation) if self.consultation else {})
