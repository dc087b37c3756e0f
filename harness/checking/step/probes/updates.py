"""Each array of the state moves as it does in the problem's own step."""

from collections.abc import Iterator

import numpy as np

from gradmark.checking.findings import Fault, Finding, Findings, Measured
from gradmark.checking.slopes.directions import norm
from gradmark.checking.step.states import distance
from gradmark.checking.step.subject import NewState
from gradmark.diagnostics import Diagnostic


def probe(state: NewState, earlier: Findings) -> Iterator[Finding]:
    updates, misses = state.true.updates, state.misses
    errors = {path: miss / state.whole_update for path, miss in misses.items()}
    yield Measured(state.error, by_path=errors)

    off = tuple(path for path in misses if misses[path] > _allowed(state, path))
    for path in off:
        ratio = _factor(state, path)
        if ratio is not None:
            diagnostic = Diagnostic("update-is-a-multiple", path=path, ratio=ratio)
            yield Fault(diagnostic, rel_error=misses[path] / updates[path], has_cause=True)
    if not off:
        return
    worst = max(off, key=misses.__getitem__)
    if updates[worst]:
        diagnostic = Diagnostic("update-off", path=worst, error=misses[worst] / updates[worst])
    else:
        diagnostic = Diagnostic("changes-other-state", path=worst)
    yield Fault(diagnostic, "state", errors[worst], rel_error=state.error, arrays=off)


def _allowed(state: NewState, path: str) -> float:
    storing = state.rounding * distance(state.true.after[path], 0)
    return state.tolerances.update * state.true.updates[path] + storing


def _factor(state: NewState, path: str) -> float | None:
    """If the update is a multiple of the true one, as with a wrong learning rate."""
    true, before, size = state.true.after[path], state.true.before[path], state.true.updates[path]
    if not size or true.size == 1:
        return None
    ours, theirs = (np.nan_to_num(each - before).ravel() for each in (state.found[path], true))
    ratio = float(np.vdot(theirs, ours).real) / size**2
    explains_it = norm(ours - ratio * theirs) < state.misses[path] / 10
    return ratio if explains_it and abs(ratio - 1) > 0.05 else None
