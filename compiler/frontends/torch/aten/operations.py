"""Finds what an overload of an ATen operation means, and what it writes to."""

import functools
from dataclasses import dataclass
from typing import Any

import torch

from gradmark.compiler.arrays import calls
from gradmark.compiler.frontends.torch.aten import (  # noqa: F401 - they fill the registry
    activations,
    arithmetic,
    binning,
    creation,
    extremes,
    indexed,
    kept,
    logic,
    losses,
    matrices,
    normalisation,
    products,
    reductions,
    running,
    shapes,
    sorting,
    special,
    viewing,
)
from gradmark.compiler.frontends.torch.aten.registry import FUNCTIONS, KEPT, VIEWS, Function, Layout

_UNKNOWN: Layout = "other"
_PLAIN_FORMS = {"__ilshift__": "__lshift__", "__irshift__": "__rshift__"}


@dataclass(frozen=True)
class AtenOperation:
    overload: Any
    name: str  # without the mark of one that works in place
    function: Function | None
    view: Function | None
    layout: Layout
    is_in_place: bool
    outs: tuple[str, ...]  # the keywords of the tensors that take its results

    @property
    def functions(self) -> list[Function]:
        """Those that may know its result, in the order in which they are tried."""
        whole = KEPT.get(self.name) if calls.is_keeping() else None
        return [each for each in (whole, self.function) if each]

    @property
    def is_random(self) -> bool:
        return torch.Tag.nondeterministic_seeded in self.overload.tags

    @property
    def is_pure(self) -> bool:
        """Whether it gives new tensors, and the same ones each time."""
        schema = self.overload._schema
        has_aliases = any(each.alias_info for each in schema.arguments)
        return self.overload.namespace == "aten" and not (has_aliases or self.is_random)


@functools.cache
def operation_for(overload: Any) -> AtenOperation:
    schema = overload._schema
    name = schema.name.removeprefix("aten::")
    written = [each for each in schema.arguments if each.alias_info and each.alias_info.is_write]
    is_in_place = name.endswith("_") and bool(written)
    name = _PLAIN_FORMS.get(name, name.removesuffix("_")) if is_in_place else name
    entry = FUNCTIONS.get(name)
    function, layout = (entry.function, entry.layout) if entry else (None, _UNKNOWN)
    outs = tuple(each.name for each in written if each.kwarg_only)
    return AtenOperation(overload, name, function, VIEWS.get(name), layout, is_in_place, outs)
