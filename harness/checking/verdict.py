"""What the reference's worker reports of one result: the sum of its probes' findings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from gradmark.checking.findings import (
    Doubt,
    Drift,
    Fault,
    Findings,
    KinkFault,
    Measured,
    Note,
    Obstacle,
    Undecided,
    undecided_arrays,
)
from gradmark.diagnostics import Line


@dataclass(frozen=True)
class Verdict:
    fault: Fault | None = None
    kink_fault: Fault | None = None  # it counts only against a derivative that is hand-written
    rel_error: float | None = None
    notes: tuple[Note, ...] = ()
    doubts: tuple[Doubt, ...] = ()
    obstacles: tuple[Undecided, ...] = ()
    has_unjudged_rule: bool = False  # only a custom rule's own AD could have confirmed some array
    # Of a derivative
    arrays: int = 0  # how many it has
    is_flat: bool = False  # the true one is zero
    fingerprint: tuple[float, ...] = ()  # a few of the slopes that it claims
    value_moved: bool = False  # the true value is not the one at the timed inputs
    meant_rules: tuple[Line, ...] = ()  # where the surrogates' derivatives are
    # Of a step's state
    errors_by_path: Mapping[str, float] = field(default_factory=dict)
    drifts: tuple[Drift, ...] = ()

    @classmethod
    def of(cls, found: Findings) -> Self:
        measured = found.of(Measured)
        errors = [each.rel_error for each in measured if each.rel_error is not None]
        return cls(
            found.fault,
            next((each.fault for each in found.of(KinkFault)), None),
            found.fault.rel_error if found.fault else next(iter(errors), None),
            tuple(found.of(Note)),
            tuple(found.of(Doubt)),
            tuple(found.of(Undecided)),
            has_unjudged_rule=bool(found.undecided("own rule")),
            errors_by_path={path: it for each in measured for path, it in each.by_path.items()},
            drifts=tuple(found.of(Drift)),
        )

    @classmethod
    def against(cls, fault: Fault) -> Self:
        return cls(fault, rel_error=fault.rel_error)

    def undecided(self, *obstacles: Obstacle) -> list[str]:
        return undecided_arrays(self.obstacles, obstacles)
