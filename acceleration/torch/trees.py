"""Arguments and results, taken apart into their tensors, their other objects, and a form.

A form is hashable, and holds the containers and the plain values. PyTorch's own trees know no
dataclasses, and take several times as long.
"""

import dataclasses
from collections import OrderedDict
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from typing import Any

import torch
from torch import Tensor

from gradmark.acceleration.torch.varying import Varying

Form = Any
TENSOR, OBJECT = "tensor", "object"
ORDINARY = {Tensor, torch.nn.Parameter}
_PLAIN = {type(None), bool, int, str, bytes, range, torch.dtype, torch.device, torch.Size}


class Leaves:
    """What has been taken out of some trees."""

    __slots__ = ("classes", "objects", "tensors")

    def __init__(self) -> None:
        self.tensors: list[Tensor] = []
        self.objects: list[Any] = []
        self.classes: list[type] = []  # of the user's containers, which have attributes too

    def flatten(self, value: Any) -> Form:
        kind: Any = type(value)
        if kind is tuple or kind is list:
            return self._node(kind, (), value)
        if issubclass(kind, Tensor):
            self.tensors.append(value)
            return TENSOR
        if kind in _PLAIN:
            return kind, value
        if kind is float:
            return kind, value.hex()  # which tells -0.0 from 0.0, and makes NaN equal to itself
        if kind is dict or kind is OrderedDict:
            return self._node(kind, tuple(value), value.values())
        if kind is Varying:
            return self._node(kind, (value.name, *value.tensors), value.tensors.values())
        if _is_a_named_tuple(kind):
            self.classes.append(kind)
            return self._node(kind, (), value)
        if _is_a_dataclass(kind):
            tensors, objects, attributes = len(self.tensors), len(self.objects), _attributes(value)
            form = self._node(kind, tuple(attributes), attributes.values())
            if len(self.tensors) > tensors:
                self.classes.append(kind)
                return form
            del self.objects[objects:]  # it holds settings, of which only those that are read count
        self.objects.append(value)
        return OBJECT

    def _node(self, kind: type, names: tuple[Any, ...], children: Collection[Any]) -> Form:
        if ORDINARY.issuperset(map(type, children)):  # as in a long list of parameters
            self.tensors += children
            return kind, names, (TENSOR,) * len(children)
        return kind, names, tuple(map(self.flatten, children))


def tensors_of(value: Any) -> list[Tensor]:
    leaves = Leaves()
    leaves.flatten(value)
    return leaves.tensors


def containers_in(forms: Iterable[Form]) -> set[type]:
    """Their classes."""
    found = set[type]()
    for form in forms:
        match form:
            case (kind, _, children):
                found |= {kind, *containers_in(children)}
    return found


def rebuild(form: Form, tensors: Iterator[Tensor], objects: Iterator[Any]) -> Any:
    if form is TENSOR:
        return next(tensors)
    if form is OBJECT:
        return next(objects)
    kind = form[0]
    if kind in _PLAIN:
        return form[1]
    if kind is float:
        return float.fromhex(form[1])
    names, children = form[1], [rebuild(each, tensors, objects) for each in form[2]]
    if issubclass(kind, tuple | list):
        return kind._make(children) if hasattr(kind, "_make") else kind(children)
    if issubclass(kind, dict):
        return kind(zip(names, children, strict=True))
    if kind is Varying:
        return Varying(names[0], dict(zip(names[1:], children, strict=True)))
    instance = object.__new__(kind)
    for name, child in zip(names, children, strict=True):
        object.__setattr__(instance, name, child)
    return instance


@cache
def _is_a_named_tuple(kind: type) -> bool:
    """Such as what `torch.max` returns."""
    is_pytorchs = kind.__module__ == "torch.return_types"
    return issubclass(kind, tuple) and (hasattr(kind, "_make") or is_pytorchs)


@cache
def _is_a_dataclass(kind: type) -> bool:
    """And nothing else besides."""
    return all(dataclasses.is_dataclass(each) for each in kind.__mro__[:-1]) and kind is not object


def _attributes(instance: Any) -> dict[str, Any]:
    names = [each.name for each in dataclasses.fields(instance)]
    fields = {name: getattr(instance, name) for name in names if hasattr(instance, name)}
    return fields | getattr(instance, "__dict__", {})
