"""`--option`: the ways in which a backend takes a derivative."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gradmark.backends.catalogue import Backend
from gradmark.errors import UsageError, unknown
from gradmark.plan.parameters import multiply_out
from gradmark.plan.parsing import truth, whole_number
from gradmark.problems.dtypes import HALF
from gradmark.problems.operators import BATCHINGS, OPERATORS, ORDERS
from gradmark.results.record.cell import canonical

Chosen = Mapping[str, Sequence[Any]]
CHECKPOINTS = ("scan", "blocks", "scan-dots", "blocks-dots")


def _chunk(text: str) -> int:
    if (chunk := whole_number("--option chunk", text)) < 1:
        raise UsageError("--option chunk must be 1 or more")
    return chunk


def _order(text: str) -> str:
    if text not in ORDERS:
        raise unknown("order", text, ORDERS)
    return text


def _batching(text: str) -> str:
    if text not in BATCHINGS:
        raise unknown("--option batching", text, BATCHINGS)
    return text


def _checkpoint(text: str) -> str | None:
    if text.lower() in ("none", "false", "off"):
        return None
    if text not in CHECKPOINTS:
        raise unknown("--option checkpoint", text, [*CHECKPOINTS, "none"])
    return text


def _sparse(text: str) -> bool | None:
    """A dense cell is the same cell as without the option."""
    return truth("--option sparse", text) or None


def _patches(text: str) -> bool | None:
    return truth("--option patches", text) or None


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
    "sparse": _sparse,
    "checkpoint": _checkpoint,
    "batching": _batching,
    "dynamic": _dynamic,
    "autocast": _autocast,
    "patches": _patches,
}


def read(given: Mapping[str, Sequence[str]]) -> Chosen:
    for name in given:
        if name not in _READERS:
            raise unknown("option", name, _READERS)
    return {name: list(dict.fromkeys(map(_READERS[name], given[name]))) for name in given}


def ways_of_a_rule(backend: Backend, chosen: Chosen) -> list[dict[str, Any]]:
    """A rule is called as it is, so only the framework under it can differ."""
    return _distinct(_patches_axis(backend, chosen))


def ways(backend: Backend, op: str, chosen: Chosen) -> list[dict[str, Any]]:
    """The options of each cell that a variant has on this backend."""
    operator = OPERATORS[op]
    axes: dict[str, Sequence[Any]] = {}
    if operator.order == 2:  # a reverse backend has all three, whatever else is selected
        orders = chosen.get("order", ORDERS)
        axes["order"] = [
            it for it in orders if backend.mode == "reverse" or it.startswith("forward")
        ]
    if operator.is_per_example:
        batchings = chosen.get("batching", BATCHINGS)
        axes["batching"] = [it for it in batchings if backend.family.can_batch or it == "loop"]
    forward_passes = backend.mode == "forward" and operator.called in ("gradient", "vjp")
    if "chunk" in chosen and (operator.is_matrix or forward_passes):
        axes["chunk"] = chosen["chunk"]
    if "sparse" in chosen and operator.can_be_sparse:
        axes["sparse"] = chosen["sparse"]
    if "checkpoint" in chosen and can_checkpoint(backend, op):
        axes["checkpoint"] = chosen["checkpoint"]
    if backend.can_be_dynamic and ("dynamic" in chosen or operator.is_workload):
        axes["dynamic"] = chosen.get("dynamic", [False, "auto", True])
    if backend.family.can_autocast and "autocast" in chosen:
        axes["autocast"] = chosen["autocast"]
    return _distinct(axes | _patches_axis(backend, chosen))


def _patches_axis(backend: Backend, chosen: Chosen) -> dict[str, Sequence[Any]]:
    return {"patches": chosen["patches"]} if backend.has_patches and "patches" in chosen else {}


def _distinct(axes: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    found = map(_in_force, multiply_out(axes))
    return [*{canonical(way): way for way in found}.values()]


def can_checkpoint(backend: Backend, op: str) -> bool:
    return backend.mode == "reverse" and not backend.operators and op not in ("value", "workload")


def _in_force(way: Mapping[str, Any]) -> dict[str, Any]:
    has_chunks = way.get("batching", "chunks") == "chunks"
    return {k: v for k, v in way.items() if v is not None and (has_chunks or k != "chunk")}


def ignored(backend: Backend, op: str, chosen: Chosen, is_rule: bool) -> tuple[str, ...]:
    """Notes on the options that a cell might be thought to have used."""
    notes = []
    if any(chosen.get("autocast", ())) and (is_rule or not backend.family.can_autocast):
        why = "a rule is called as it is" if is_rule else f"{backend.family.name} has none"
        notes.append(f"--option autocast did nothing, as {why}")
    if any(chosen.get("sparse", ())) and not OPERATORS[op].can_be_sparse:
        notes.append("--option sparse did nothing, as it is for --op jacobian and hessian")
    if any(chosen.get("checkpoint", ())) and (is_rule or not can_checkpoint(backend, op)):
        notes.append("--option checkpoint did nothing, as it is for one call of reverse-mode AD")
    return tuple(notes)


def limit(backend: Backend, op: str, chosen: Chosen) -> str | None:
    """Why this backend cannot do what was asked, whatever the problem."""
    operator = OPERATORS[op]
    if backend.operators and operator.called not in backend.operators:
        return f"it computes only --op {','.join(backend.operators)}: use another backend"
    if backend.mode == "forward" and op == "pullback":
        return "forward mode has no backward pass: use --op vjp"
    if backend.mode == "forward" and operator.is_step:
        return "a step takes its own gradient: use --backend reverse"
    if backend.mode == "forward" and operator.is_per_example:
        return "per-example gradients are taken in reverse mode: use --backend reverse"
    if backend.mode == "rule" or ways(backend, op, chosen):
        return None
    if operator.is_per_example:
        return f"{backend.family.name} has no vmap: use --option batching=loop"
    return "the chosen order starts in reverse mode: use --backend reverse"
