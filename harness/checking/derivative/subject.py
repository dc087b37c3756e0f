"""The result that the probes of `derivative/probes/` judge, and the findings only they make."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from gradmark.backends.operators.operation import Outcome
from gradmark.checking.doubts import listed
from gradmark.checking.findings import Finding, Findings, Obstacle, Undecided
from gradmark.checking.reference import second_order
from gradmark.checking.reference.point import CheckPoint
from gradmark.checking.slopes.claims import Claim
from gradmark.checking.slopes.directions import Scale, real_entries
from gradmark.checking.slopes.gradient_changes import GradientChanges
from gradmark.checking.tolerances import Tolerances
from gradmark.checking.verdict import Verdict
from gradmark.diagnostics import Diagnostic


@dataclass(frozen=True)
class JudgedResult:
    outcome: Outcome
    point: CheckPoint
    tolerances: Tolerances
    # For a second derivative: judges the gradient of the problem's own function, if it has one.
    judge_own_gradient: Callable[[], Verdict | None]

    @cached_property
    def claim(self) -> Claim:
        return self.point.claim_of(self.outcome)

    @cached_property
    def own_gradient(self) -> Verdict | None:
        return self.judge_own_gradient()

    @cached_property
    def changes(self) -> GradientChanges | None:
        """They take the place of second differences, if the gradient that they rest on is right."""
        if self.point.operator.order < 2:
            return None
        changes = second_order.gradient_changes(self.point)
        return changes if changes and self.own_gradient and not self.own_gradient.fault else None

    @property
    def has_no_derivative(self) -> bool:
        """A second derivative does not exist at a kink."""
        return self.point.operator.order == 2 and self.point.is_at_a_kink

    def sizes(self, scale: Scale) -> dict[int, float]:
        """For each variable, the slope that is claimed along a direction of that scale."""
        if scale == "entrywise":
            return self._entrywise_sizes
        if scale == "unit":
            return self._norms
        return {at: norm * self.point.sizes[at] for at, norm in self._norms.items()}

    def subject(self, variables: list[int]) -> Diagnostic:
        """Such as "the gradient of w". It names no array if all are meant."""
        is_whole = len(variables) == len(self.claim.variables)
        arrays = None if is_whole else listed([self.point.names[at] for at in variables])
        return Diagnostic("derivative-of", noun=self.point.operator.noun, arrays=arrays)

    def undecided(self, variables: list[int], obstacle: Obstacle) -> Undecided:
        return Undecided(tuple(self.point.names[at] for at in sorted(variables)), obstacle)

    @cached_property
    def _norms(self) -> dict[int, float]:
        return {at: self.claim.size(at) for at in self.claim.variables}

    @cached_property
    def _entrywise_sizes(self) -> dict[int, float]:
        variables = self.point.variables
        return {at: self.claim.size(at, real_entries(variables[at])) for at in self.claim.variables}


@dataclass(frozen=True)
class Unsettled(Finding):
    """Some variables whose derivative differences show to be neither right nor wrong."""

    variables: list[int]
    is_kinked: bool = False
    is_roughly_right: bool = False  # they confirm it, but a fine error could hide
    is_not_far_off: bool = False  # they rule out a wrong sign, or a factor of two


@dataclass(frozen=True)
class ConfirmedEntrywise(Finding):
    """The variable needs no more proof, whatever steps of one size show."""

    variable: int


def unconfirmed(variables: list[int], earlier: Findings) -> list[int]:
    confirmed = {each.variable for each in earlier.of(ConfirmedEntrywise)}
    return [at for at in variables if at not in confirmed]
