"""A cell's options: the ways in which a backend takes a derivative. Each is one class here."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from gradmark.backends.traits import Backend
from gradmark.diagnostics import Diagnostic
from gradmark.errors import UsageError, unknown
from gradmark.plan.combinations import distinct, multiply_out
from gradmark.plan.parsing import named, truth, whole_number
from gradmark.problems.dtypes import HALF
from gradmark.problems.operators import BATCHINGS, OPERATORS, ORDERS, Operator

Chosen = Mapping[str, Sequence[Any]]  # the values that were asked for, by option
Asked = Sequence[Any] | None  # those of one option, if there are any

CHECKPOINTS = ("scan", "blocks", "scan-dots", "blocks-dots")
LEFT_OUT = (None,)  # a cell with this value is the same cell as without the option


class CellOption(ABC):
    name: str
    is_for_rules = False  # a rule is called as it is, so only the framework under it can differ
    is_for_translations = True  # or it changes the user's own code, which a translation never runs

    @abstractmethod
    def read(self, what: Diagnostic, text: str) -> Any: ...

    @abstractmethod
    def values(self, backend: Backend, operator: Operator, asked: Asked) -> Sequence[Any]:
        """One for each cell that a variant has on this backend."""

    def why_ignored(self, backend: Backend, operator: Operator, is_rule: bool) -> Diagnostic | None:
        """A note for a cell that might be thought to have used it."""
        return None


class Order(CellOption):
    name = "order"

    def read(self, what: Diagnostic, text: str) -> str:
        return _one_of(what, text, ORDERS)

    def values(self, backend: Backend, operator: Operator, asked: Asked) -> Sequence[Any]:
        if operator.order != 2:
            return LEFT_OUT
        if backend.mode == "reverse":  # it has all three, whatever else is selected
            return asked or ORDERS
        return [order for order in asked or ORDERS if order.startswith("forward")]


class Batching(CellOption):
    name = "batching"

    def read(self, what: Diagnostic, text: str) -> str:
        return _one_of(what, text, BATCHINGS)

    def values(self, backend: Backend, operator: Operator, asked: Asked) -> Sequence[Any]:
        if not operator.is_per_example:
            return LEFT_OUT
        return [way for way in asked or BATCHINGS if backend.family.can_batch or way == "loop"]


class Chunk(CellOption):
    name = "chunk"

    def read(self, what: Diagnostic, text: str) -> int:
        chunk = whole_number(what, text)
        if chunk < 1:
            raise UsageError(Diagnostic("value-too-small", what=what, least=1))
        return chunk

    def values(self, backend: Backend, operator: Operator, asked: Asked) -> Sequence[Any]:
        forward_passes = backend.mode == "forward" and operator.called in ("gradient", "vjp")
        return asked if asked and (operator.is_matrix or forward_passes) else LEFT_OUT


class Sparse(CellOption):
    name = "sparse"

    def read(self, what: Diagnostic, text: str) -> bool | None:
        return truth(what, text) or None

    def values(self, backend: Backend, operator: Operator, asked: Asked) -> Sequence[Any]:
        return asked if asked and operator.can_be_sparse else LEFT_OUT

    def why_ignored(self, backend: Backend, operator: Operator, is_rule: bool) -> Diagnostic | None:
        return None if operator.can_be_sparse else Diagnostic("sparse-ignored")


class Checkpoint(CellOption):
    name = "checkpoint"
    is_for_translations = False

    def read(self, what: Diagnostic, text: str) -> str | None:
        return _one_or_none_of(what, text, CHECKPOINTS)

    def values(self, backend: Backend, operator: Operator, asked: Asked) -> Sequence[Any]:
        return asked if asked and can_checkpoint(backend, operator.name) else LEFT_OUT

    def why_ignored(self, backend: Backend, operator: Operator, is_rule: bool) -> Diagnostic | None:
        if is_rule or not can_checkpoint(backend, operator.name):
            return Diagnostic("checkpoint-ignored")
        return None


class Rewrite(CellOption):
    """The names of rules, joined by "+"."""

    name = "rewrite"
    is_for_translations = False

    def read(self, what: Diagnostic, text: str) -> str | None:
        from gradmark.compiler.rewriting.rules import BY_NAME  # it imports NumPy

        names = {_one_or_none_of(what, name.strip(), BY_NAME) for name in text.split("+")}
        return "+".join(name for name in BY_NAME if name in names) or None

    def values(self, backend: Backend, operator: Operator, asked: Asked) -> Sequence[Any]:
        return asked if asked and can_rewrite(backend) else LEFT_OUT

    def why_ignored(self, backend: Backend, operator: Operator, is_rule: bool) -> Diagnostic | None:
        return Diagnostic("rewrite-ignored") if is_rule or not can_rewrite(backend) else None


class Accelerate(CellOption):
    name = "accelerate"
    is_for_translations = False

    def read(self, what: Diagnostic, text: str) -> bool | None:
        return truth(what, text) or None

    def values(self, backend: Backend, operator: Operator, asked: Asked) -> Sequence[Any]:
        return asked if asked and can_accelerate(backend, operator.name) else LEFT_OUT

    def why_ignored(self, backend: Backend, operator: Operator, is_rule: bool) -> Diagnostic | None:
        if is_rule or not can_accelerate(backend, operator.name):
            return Diagnostic("accelerate-ignored")
        return None


class Dynamic(CellOption):
    name = "dynamic"

    def read(self, what: Diagnostic, text: str) -> bool | str:
        if text.lower() in ("auto", "none"):  # None is PyTorch's own name for it
            return "auto"
        try:
            return truth(what, text)
        except UsageError:
            raise unknown(what, text, ["false", "auto", "true"]) from None

    def values(self, backend: Backend, operator: Operator, asked: Asked) -> Sequence[Any]:
        if not backend.can_be_dynamic:
            return LEFT_OUT
        return asked or ([False, "auto", True] if operator.is_workload else LEFT_OUT)


class Autocast(CellOption):
    name = "autocast"
    is_for_translations = False

    def read(self, what: Diagnostic, text: str) -> str | None:
        return _one_or_none_of(what, text, HALF)

    def values(self, backend: Backend, operator: Operator, asked: Asked) -> Sequence[Any]:
        return asked if asked and backend.family.can_autocast else LEFT_OUT

    def why_ignored(self, backend: Backend, operator: Operator, is_rule: bool) -> Diagnostic | None:
        if is_rule:
            return Diagnostic("autocast-ignored-by-rule")
        if not backend.family.can_autocast:
            return Diagnostic("autocast-ignored", family=backend.family.name)
        return None


class Patches(CellOption):
    name = "patches"
    is_for_rules = True

    def read(self, what: Diagnostic, text: str) -> bool | None:
        return truth(what, text) or None

    def values(self, backend: Backend, operator: Operator, asked: Asked) -> Sequence[Any]:
        return asked if asked and backend.has_patches else LEFT_OUT


CELL_OPTIONS = {  # in the order in which a cell's name gives them
    each.name: each
    for each in (
        Order(),
        Batching(),
        Chunk(),
        Sparse(),
        Rewrite(),
        Checkpoint(),
        Accelerate(),
        Dynamic(),
        Autocast(),
        Patches(),
    )
}


def read(given: Mapping[str, Sequence[str]]) -> Chosen:
    chosen = {}
    for name, texts in given.items():
        if name not in CELL_OPTIONS:
            raise unknown("option", name, CELL_OPTIONS)
        values = (CELL_OPTIONS[name].read(named("options", name), text) for text in texts)
        chosen[name] = list(dict.fromkeys(values))
    return chosen


def ways(backend: Backend, op: str, chosen: Chosen, is_rule: bool = False) -> list[dict[str, Any]]:
    """The options of each cell that a variant, or a rule, has on this backend."""
    axes = {
        name: option.values(backend, OPERATORS[op], chosen.get(name))
        for name, option in CELL_OPTIONS.items()
        if option.is_for_rules or not is_rule
    }
    return distinct(map(_in_force, multiply_out(axes)))


def ignored(backend: Backend, op: str, chosen: Chosen, is_rule: bool) -> tuple[Diagnostic, ...]:
    asked = [option for name, option in CELL_OPTIONS.items() if any(chosen.get(name, ()))]
    notes = (option.why_ignored(backend, OPERATORS[op], is_rule) for option in asked)
    return tuple(note for note in notes if note)


def for_a_translation(chosen: Chosen) -> tuple[Chosen, tuple[Diagnostic, ...]]:
    """Those that apply to one, and a note on each of the others."""
    kept = {name: it for name, it in chosen.items() if CELL_OPTIONS[name].is_for_translations}
    dropped = [name for name, values in chosen.items() if name not in kept and any(values)]
    return kept, tuple(Diagnostic("ignored-by-translation", name=name) for name in dropped)


def can_checkpoint(backend: Backend, op: str) -> bool:
    return backend.mode == "reverse" and not backend.operators and op not in ("value", "workload")


def can_accelerate(backend: Backend, op: str) -> bool:
    is_gradient = OPERATORS[op].called == "gradient"
    return backend.family.can_accelerate and backend.mode != "rule" and is_gradient


def can_rewrite(backend: Backend) -> bool:
    """A function is read as its own framework runs it, which a generator of kernels does not."""
    return not backend.reads


def _in_force(way: Mapping[str, Any]) -> dict[str, Any]:
    options = {name: value for name, value in way.items() if value is not None}
    if options.get("batching") in ("loop", "vmap"):
        options.pop("chunk", None)
    return options


def _one_of(what: Diagnostic, text: str, valid: Iterable[str]) -> str:
    if text not in valid:
        raise unknown(what, text, valid)
    return text


def _one_or_none_of(what: Diagnostic, text: str, valid: Iterable[str]) -> str | None:
    if text.lower() in ("none", "false", "off"):
        return None
    return _one_of(what, text, [*valid, "none"])
