"""The inputs and the reference that a race's cells share."""

import secrets
from collections.abc import Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gradmark.errors import CellError
from gradmark.measuring.site import Site
from gradmark.measuring.track import Track
from gradmark.planning import PlannedCell
from gradmark.reports.text.units import bytes_text
from gradmark.results.record.cell import canonical

Entry = tuple[Site, PlannedCell]
LONGEST_REFERENCE_S = 30.0
COPIES_OF_A_RESULT = 6  # the check holds about so many


@dataclass(frozen=True)
class Reference:
    path: Path
    inputs_path: Path  # a workload's inputs are there
    digest: str
    notes: list[str]
    cost: dict[str, float] | None  # the least flops and bytes, if the problem states them


class References:
    """Each is made once, in the background, and kept until `close`."""

    def __init__(self, track: Track) -> None:
        self._track = track
        self._made: dict[tuple[Site, str], Future[Reference]] = {}
        self._paths: list[Path] = []

    def order(self, entries: Sequence[Entry], pool: Executor) -> None:
        estimates = any(
            cell.backend.mode == "forward" or cell.operator.is_matrix for _, cell in entries
        )
        for site, cell in entries:
            if (key := _key(site, cell)) not in self._made:
                self._made[key] = pool.submit(self._make, site, cell, estimates)

    def wait_for(self, site: Site, cell: PlannedCell) -> Reference:
        return self._made[_key(site, cell)].result()

    def has_failed(self, site: Site, cell: PlannedCell) -> bool:
        made = self._made[_key(site, cell)]
        return made.done() and made.exception() is not None

    def close(self) -> None:
        for path in self._paths:
            path.unlink(missing_ok=True)

    def _make(self, site: Site, cell: PlannedCell, estimates: bool) -> Reference:
        track, it = self._track, cell.identity
        path = track.scratch / f"reference-{secrets.token_hex(8)}"
        self._paths.append(path)
        inputs_path = track.inputs_path(site, canonical([it.problem, it.params]))
        largest_result = track.limits.max_memory // COPIES_OF_A_RESULT
        try:
            with track.errand(site) as referee:
                made = referee.ask(
                    "reference",
                    track.errand_seconds,
                    **problem_arguments(cell, track),
                    params=it.params,
                    op=it.op,
                    dtype=it.dtype,
                    seed=track.selection.seed,
                    estimates=estimates,
                    largest_result=largest_result,
                    path=str(path),
                    inputs_path=str(inputs_path),
                )
        except CellError as error:
            reason = f"no reference to check against: {error.reason}"
            raise CellError(error.status, reason) from None
        if "too_large" in made:
            raise CellError("oom", _too_large(cell, made["too_large"], largest_result))
        return Reference(path, inputs_path, made["digest"], made["notes"], made["cost"])


def problem_arguments(cell: PlannedCell, track: Track) -> dict[str, Any]:
    """What a referee is told, whatever it is asked."""
    return {
        "source": cell.problem.source,
        "name": cell.identity.problem,
        "using": cell.problem.implementations[0].using,
        "seconds": min(LONGEST_REFERENCE_S, track.errand_seconds / 4),
    }


def _too_large(cell: PlannedCell, shape: Sequence[int], largest: int) -> str:
    rows, columns = shape
    size = rows * columns * (4 if cell.identity.dtype == "float32" else 8)
    return (
        f"the {cell.operator.noun} would hold {rows:,} × {columns:,} numbers, {bytes_text(size)}, "
        f"and --max-memory leaves room for {bytes_text(largest)}: use --op "
        f"{cell.operator.instead}, which never forms it"
    )


def _key(site: Site, cell: PlannedCell) -> tuple[Site, str]:
    it = cell.identity
    return site, canonical([it.problem, it.params, it.op, it.dtype])
