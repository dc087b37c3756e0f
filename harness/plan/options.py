"""`--option`: the ways in which a backend takes a derivative."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gradmark.backends.catalogue import Backend
from gradmark.errors import UsageError, unknown
from gradmark.plan.parameters import multiply_out
from gradmark.plan.parsing import truth, whole_number
from gradmark.problems.dtypes import HALF
from gradmark.problems.operators import OPERATORS, ORDERS

Chosen = Mapping[str, Sequence[Any]]


def _chunk(text: str) -> int:
    if (chunk := whole_number("--option chunk", text)) < 1:
        raise UsageError("--option chunk must be 1 or more")
    return chunk


def _order(text: str) -> str:
    if text not in ORDERS:
        raise unknown("order", text, ORDERS)
    return text


def _dynamic(text: str) -> bool | str:
    """None is PyTorch's own name for `auto`."""
    if text.lower() in ("auto", "none"):
        return "auto"
    try:
        return truth("--option dynamic", text)
    except UsageError:
        raise unknown("--option dynamic", text, ["false", "auto", "true"]) from None


def _autocast(text: str) -> str | None:
    if text.lower() in ("none", "false", "off"):
        return None
    if text not in HALF:
        raise unknown("--option autocast", text, [*HALF, "none"])
    return text


_READERS: dict[str, Callable[[str], Any]] = {
    "order": _order,
    "chunk": _chunk,
    "dynamic": _dynamic,
    "autocast": _autocast,
}


def read(given: Mapping[str, Sequence[str]]) -> Chosen:
    for name in given:
        if name not in _READERS:
            raise unknown("option", name, _READERS)
    return {name: list(dict.fromkeys(map(_READERS[name], given[name]))) for name in given}


def ways(
    backend: Backend, op: str, chosen: Chosen, selected: Sequence[Backend]
) -> list[dict[str, Any]]:
    """The options of each cell that a variant has on this backend."""
    operator = OPERATORS[op]
    axes: dict[str, Sequence[Any]] = {}
    if operator.order == 2:
        axes["order"] = [o for o in chosen.get("order", ORDERS) if _runs(backend, o, selected)]
    forward_passes = backend.mode == "forward" and operator.called in ("gradient", "vjp")
    if "chunk" in chosen and (operator.is_matrix or forward_passes):
        axes["chunk"] = chosen["chunk"]
    if backend.can_be_dynamic and ("dynamic" in chosen or operator.is_workload):
        axes["dynamic"] = chosen.get("dynamic", [False, "auto", True])
    if backend.family.can_autocast and "autocast" in chosen:
        axes["autocast"] = chosen["autocast"]
    return [{k: v for k, v in way.items() if v is not None} for way in multiply_out(axes)]


def ignored(backend: Backend, chosen: Chosen, is_rule: bool) -> tuple[str, ...]:
    """Notes on the options that a cell might be thought to have used."""
    if not any(chosen.get("autocast", ())) or (backend.family.can_autocast and not is_rule):
        return ()
    why = "a rule is called as it is" if is_rule else f"{backend.family.name} has none"
    return (f"--option autocast did nothing, as {why}",)


def limit(backend: Backend, op: str, chosen: Chosen, selected: Sequence[Backend]) -> str | None:
    """Why this backend cannot do what was asked, whatever the problem."""
    if backend.operators and OPERATORS[op].called not in backend.operators:
        return f"it computes only {' and '.join(backend.operators)}: use another backend"
    if backend.mode == "forward" and op == "pullback":
        return "forward mode has no backward pass: use --op vjp"
    if backend.mode == "forward" and OPERATORS[op].is_step:
        return "a step takes its own gradient: use --backend reverse"
    if backend.mode == "forward" and not ways(backend, op, chosen, selected):
        return "the chosen order starts in reverse mode: use --backend reverse"
    return None


def _runs(backend: Backend, order: str, selected: Sequence[Backend]) -> bool:
    """An order runs on the backends of its outer mode. A reverse one also stands in for a forward
    twin that is not selected, so that it has all the orders, and no program is timed twice."""
    if order.startswith(backend.mode):
        return True
    twins = (
        each
        for each in selected
        if (each.family, each.compiled, each.mode) == (backend.family, backend.compiled, "forward")
    )
    return backend.mode == "reverse" and not any(twins)
