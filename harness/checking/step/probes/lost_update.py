"""An update that is mostly lost when the array is stored cannot be told from a wrong one."""

import math
from collections.abc import Iterator

from gradmark.checking.findings import Doubt, Finding, Findings
from gradmark.checking.step.states import distance
from gradmark.checking.step.subject import NewState
from gradmark.diagnostics import Diagnostic


def probe(state: NewState, earlier: Findings) -> Iterator[Finding]:
    true = state.true
    sizes = [distance(true.after[path], 0) for path, update in true.updates.items() if update]
    if state.rounding * math.hypot(*sizes) > state.whole_update / 2:
        yield Doubt(Diagnostic("update-rounded-away", dtype=state.stored_dtype))
