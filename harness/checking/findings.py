"""What a probe is, and what it can find.

A probe is a function `probe(subject, earlier)`. It reads its subject and what the probes before it
have found, changes neither, and yields its own findings, if it has any.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self, TypeVar

from gradmark.diagnostics import Diagnostic

SMALL_ERROR = 0.01  # up to this, a float32 cell's error may be round-off

FaultKind = Literal["value", "derivative", "not finite", "state", "drift", "other"]
# Why finite differences did not confirm an array. "own rule" comes together with "unjudged".
Obstacle = Literal["kink", "by AD", "unjudged", "own rule"]


class Finding:
    @property
    def is_final(self) -> bool:
        """Whether the probes after the one that found it are left out."""
        return False


@dataclass(frozen=True)
class Note(Finding):
    """It is said of the cell, and changes nothing else."""

    diagnostic: Diagnostic


@dataclass(frozen=True)
class Doubt(Finding):
    """A note that makes the check `partial`."""

    diagnostic: Diagnostic


@dataclass(frozen=True)
class Fault(Finding):
    """It makes the cell `wrong`, unless it proves to be round-off."""

    diagnostic: Diagnostic
    kind: FaultKind = "other"
    size: float = 1.0  # relative to the whole value, derivative or update
    rel_error: float | None = None  # for the cell's record
    has_cause: bool = False  # such as a factor or a sign, which round-off does not bring about
    may_be_a_solvers: bool = False  # an iterative solver could be off by `rel_error`
    arrays: tuple[str, ...] = ()  # of a step's state, the paths of all that are off

    @property
    def is_small(self) -> bool:
        return self.size < SMALL_ERROR

    @property
    def is_final(self) -> bool:
        return True

    def within(self, code: str) -> Self:
        """As the field `fault` of a diagnostic that says where or when it was found."""
        return replace(self, diagnostic=Diagnostic(code, fault=self.diagnostic))


@dataclass(frozen=True)
class ProvisionalFault(Finding):
    """The probes go on, as a later one may find a fault that says more."""

    fault: Fault


@dataclass(frozen=True)
class KinkFault(Finding):
    """A slope outside those of a kink's two sides. A framework's own convention may be that."""

    fault: Fault


@dataclass(frozen=True)
class Measured(Finding):
    """How far from the reference the result was found to be, or a part of it."""

    rel_error: float | None
    is_flat: bool = False  # the true derivative is zero
    by_path: Mapping[str, float] = field(default_factory=dict)  # of a step's state


@dataclass(frozen=True)
class Undecided(Finding):
    arrays: tuple[str, ...]
    obstacle: Obstacle


@dataclass(frozen=True)
class Drift(Finding):
    """Of a 16-bit step from the true one as it would be stored, relative to the true update."""

    path: str | None  # None for all the parameters together
    bias: float = 0.0  # 0.1 for an update that is 1.1 times as large
    is_significant: bool = False  # noise does not explain the bias
    error: float = 0.0
    scatter: float = 0.0  # of the whole: the error that neither storing nor a few entries explain

    def is_biased(self, tolerance: float) -> bool:
        return self.is_significant and abs(self.bias) > tolerance

    def exceeds(self, tolerance: float) -> bool:
        return self.is_biased(tolerance) or self.scatter > tolerance


F = TypeVar("F", bound=Finding)
Subject = TypeVar("Subject")


@dataclass(frozen=True)
class Findings:
    items: tuple[Finding, ...] = ()

    def of(self, kind: type[F]) -> list[F]:
        return [each for each in self.items if isinstance(each, kind)]

    def adding(self, *findings: Finding) -> Self:
        return replace(self, items=(*self.items, *findings))

    @property
    def fault(self) -> Fault | None:
        faults = [*self.of(Fault), *(each.fault for each in self.of(ProvisionalFault))]
        return faults[0] if faults else None

    def undecided(self, *obstacles: Obstacle) -> list[str]:
        return undecided_arrays(self.of(Undecided), obstacles)


def undecided_arrays(found: Sequence[Undecided], obstacles: Sequence[Obstacle]) -> list[str]:
    """Those that met one of the obstacles, or any if none is named."""
    matching = [each for each in found if each.obstacle in obstacles or not obstacles]
    return list(dict.fromkeys(name for each in matching for name in each.arrays))


Probe = Callable[[Subject, Findings], Iterable[Finding]]


def run_probes(
    probes: Sequence[Probe[Subject]], subject: Subject, earlier: Findings | None = None
) -> Findings:
    """In order, until one of them finds something final."""
    found = earlier or Findings()
    for probe in probes:
        for finding in probe(subject, found):
            found = found.adding(finding)
            if finding.is_final:
                return found
    return found
