"""Only a step's first gradient is checked, and only for the parameters that `wrt` names."""

from collections.abc import Iterator

from gradmark.backends.parts.steps import UNLISTED
from gradmark.checking.findings import Doubt, Finding, Findings
from gradmark.checking.step.subject import NewState
from gradmark.diagnostics import Diagnostic


def probe(state: NewState, earlier: Findings) -> Iterator[Finding]:
    true, inputs = state.true, state.true.inputs
    if true.gradient_count > 1:
        yield Doubt(Diagnostic("several-gradients"))
    left_out = (UNLISTED, *(f"{name}[" for name in inputs.networks if name not in inputs.wrt))
    if any(size for path, size in true.updates.items() if path.startswith(left_out)):
        yield Doubt(Diagnostic("updates-other-parameters"))
