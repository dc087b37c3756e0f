"""A run: everything that one record holds."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gradmark.results.cell import FINDINGS, MEASURED, Cell


@dataclass
class Run:
    path: Path
    header: dict[str, Any]
    environments: dict[str, dict[str, Any]] = field(default_factory=dict)
    cells: list[Cell] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def has_findings(self) -> bool:
        """Whether a cell is wrong or broken, or none was measured at all."""
        statuses = {cell.status for cell in self.cells}
        return not statuses.isdisjoint(FINDINGS) or statuses.isdisjoint(MEASURED)

    def to_json(self) -> dict[str, Any]:
        about = {"path": str(self.path), "environments": list(self.environments.values())}
        return {"run": self.header | about, "cells": [cell.to_json() for cell in self.cells]}
