"""Which operations a function calls, and which of its derivatives are hand-written."""

import contextlib
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from gradmark.backends.adapter import Adapter
from gradmark.backends.operators.arguments import Signature
from gradmark.backends.tracing import stack
from gradmark.checking.policy import Suspects
from gradmark.problems.inputs.values import InputValues
from gradmark.source_lines import at_line, at_users_line, problems_frame

ASSUME_SYMMETRY = {"cholesky", "cholesky_ex", "cho_factor", "eigh", "eigvalsh"}
SORTS = {"sort", "argsort", "median", "nanmedian", "quantile", "percentile", "topk", "top_k"}
# Operations whose derivative, as the frameworks compute it, can fail where the loss is smooth.
FRAGILE = {
    **dict.fromkeys(["eigh", "eig"], "at repeated eigenvalues"),
    "svd": "at repeated or zero singular values",
    **dict.fromkeys(["qr", "pinv", "lstsq"], "where the matrix loses rank"),
}
_WANTED = ASSUME_SYMMETRY | SORTS | FRAGILE.keys()


def operations(adapter: Adapter, signature: Signature, point: InputValues) -> dict[str, str]:
    """Of the operations that are named above, those that it calls, with the user's line."""
    arguments, found = signature.put(point.with_fresh_state()), dict[str, str]()

    def hear(name: str, frame: FrameType | None) -> None:
        if (name := name.removeprefix("linalg_")) in _WANTED and problems_frame(stack()):
            found.setdefault(name, at_users_line(stack()))

    _listen(hear, adapter, signature.objective(), arguments.variables, arguments.constants)
    return found


def of_variant(adapter: Adapter, signature: Signature, point: InputValues) -> Suspects:
    """A hand-written derivative is a function of the user's that runs only for the derivative."""
    arguments, objective = signature.put(point.with_fresh_state()), signature.objective()

    def derivative(variables: Any, constants: Any) -> Any:
        if adapter.settings.backend.mode == "forward":
            return adapter.jvp(lambda x: objective(x, constants), variables, variables)
        value, pull_back = adapter.vjp(lambda x: objective(x, constants), variables)
        return pull_back(adapter.xp.ones_like(value))

    def entered_by(function: Callable[..., Any]) -> dict[Any, str]:
        found: dict[Any, str] = {}

        def hear(name: str, frame: FrameType | None) -> None:
            code = frame and frame.f_code
            if code and problems_frame([place := (code.co_filename, code.co_firstlineno)]):
                found.setdefault(code, at_line(place))

        _listen(hear, adapter, function, arguments.variables, arguments.constants)
        return found

    plain = entered_by(objective)
    rules = [place for code, place in entered_by(derivative).items() if code not in plain]
    called = operations(adapter, signature, point)
    fragile = [(name, called[name], FRAGILE[name]) for name in called if name in FRAGILE]
    return Suspects(rules, fragile)


def _listen(
    hear: Callable[[str, FrameType | None], None],
    adapter: Adapter,
    function: Callable[..., Any],
    *arguments: Any,
) -> None:
    """`hear` gets the name of each function that is called and, if it is Python's, its frame."""

    def on_event(frame: FrameType, event: str, callee: Any) -> None:
        if event == "call":
            hear(frame.f_code.co_name, frame)
        elif event == "c_call":
            hear(getattr(callee, "__name__", ""), None)

    sys.setprofile(on_event)
    try:
        with contextlib.suppress(Exception):  # what was heard until then still holds
            adapter.trace(function, *arguments)
    finally:
        sys.setprofile(None)
