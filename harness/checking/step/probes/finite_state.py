"""The step leaves every array that the true one changes, and none is newly NaN or infinite."""

from collections.abc import Iterator

from gradmark.checking.findings import Fault, Finding, Findings
from gradmark.checking.step.states import has_new_non_finite, is_optimisers
from gradmark.checking.step.subject import NewState
from gradmark.diagnostics import Diagnostic


def probe(state: NewState, earlier: Findings) -> Iterator[Finding]:
    true = state.true
    for path, array in state.claimed.items():
        like = true.after.get(path)
        if like is not None and like.shape == array.shape and has_new_non_finite(array, like):
            yield Fault(Diagnostic("state-not-finite", path=path))
    for path, found in state.counterparts.items():
        if found is None:
            if true.updates[path] and not is_optimisers(path):
                yield Fault(Diagnostic("state-missing", path=path))
        elif has_new_non_finite(found, true.after[path]):
            yield Fault(Diagnostic("renamed-state-not-finite"))
