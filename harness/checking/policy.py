"""What a check's result means for its cell. The driver imports this, so it needs no NumPy."""

from collections.abc import Callable
from dataclasses import dataclass, field

from gradmark.errors import CellError

_OTHER_DRAWS = (
    "it is right in float64, but gives other values in float32, so it cannot be checked there. "
    "Frameworks draw other random numbers in each dtype: draw them in the inputs function"
)


@dataclass
class CheckResult:
    value: float | None = None
    derivative_norm: float | None = None
    rel_error: float | None = None
    fault: str | None = None
    may_be_round_off: bool = False
    not_finite: bool = False  # the derivative, at the timed inputs
    other_value: bool = False  # at the timed inputs
    notes: list[str] = field(default_factory=list)


def settle_first_check(
    result: CheckResult, is_native: bool, is_right_in_float64: Callable[[], bool]
) -> list[str]:
    """Raises unless the cell passes. Returns the note of one that passes despite round-off.

    The same code at the same inputs, in a wider type, tells round-off from a mistake.
    """
    if not result.fault:
        return []
    if result.may_be_round_off:
        if is_right_in_float64():
            return [f"float32 round-off puts it {result.rel_error:.1g} off; in float64 it is right"]
    elif is_native and result.other_value and is_right_in_float64():
        raise CellError("unsupported", _OTHER_DRAWS)
    raise CellError("wrong", result.fault)


def fault_after_timing(result: CheckResult, first: CheckResult) -> str | None:
    """`first` has passed, so any fault that it had was round-off."""
    if not result.fault or (first.fault and result.may_be_round_off):
        return None
    return f"after repeated calls, {result.fault}"


def fault_at_last_call(result: CheckResult, dtype: str) -> str | None:
    """Near an optimum the gradient is what is left of terms that cancel."""
    if not result.fault or (result.may_be_round_off and dtype == "float32"):
        return None
    return f"at the job's last call, {result.fault}"


def fault_of_function_alone(result: CheckResult) -> str | None:
    return None if result.may_be_round_off else result.fault
