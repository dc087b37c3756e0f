"""The gradient descent of Pearlmutter and Siskind, which `particle` and `saddle` share."""

from gradmark.problems.definition import Function
from gradmark.problems.types import Array, Namespace

FIRST_RATE = 1e-5
TOLERANCE = 1e-5  # it stops at a gradient or a step that is no longer than this
GOOD_STEPS_TO_DOUBLE = 10

# The point, the value and the gradient there, the rate, and the good steps at that rate.
State = tuple[Array, Array, Array, Array, Array]


def argmin(
    xp: Namespace,
    f: Function,
    gradient: Function,
    start: Array,
    rate: float = FIRST_RATE,
    max_steps: int | None = None,
) -> Array:
    """A step that fails to lower `f` is dropped, and halves the rate. NaN means no convergence."""

    def goes_on(state: State) -> Array:
        _, _, slope, rate, _ = state
        length = xp.sqrt(xp.sum(slope * slope))
        return xp.logical_and(length > TOLERANCE, rate * length > TOLERANCE)

    def step(state: State) -> State:
        x, value, slope, rate, streak = state
        trial = x - rate * slope
        trial_value = f(trial)
        is_good = trial_value < value
        doubles = streak + 1 == GOOD_STEPS_TO_DOUBLE
        return (
            xp.where(is_good, trial, x),
            xp.where(is_good, trial_value, value),
            xp.where(is_good, gradient(trial), slope),
            xp.where(is_good, xp.where(doubles, 2 * rate, rate), rate / 2),
            xp.where(is_good, xp.where(doubles, 0.0, streak + 1), 0.0),
        )

    first = start, f(start), gradient(start), xp.full((), rate), xp.zeros(())
    last = xp.while_loop(goes_on, step, first, max_steps)
    has_converged = xp.logical_and(xp.isfinite(last[1]), xp.logical_not(goes_on(last)))
    return xp.where(has_converged, last[0], xp.nan)


def outermost_argmin(xp: Namespace, f: Function, start: Array, mode: str) -> Array:
    """Nothing differentiates this descent, so PyTorch need not keep the graph of every step."""
    gradient = xp.grad(f, mode=mode)
    return argmin(
        xp, lambda x: xp.stop_gradient(f(x)), lambda x: xp.stop_gradient(gradient(x)), start
    )
