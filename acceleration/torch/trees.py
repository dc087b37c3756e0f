"""Arguments and results, taken apart into their tensors, their other objects, and a form.

A form is hashable, and holds the containers and the plain values. PyTorch's own trees know no
dataclasses, and take several times as long.
"""

import dataclasses
from collections import OrderedDict
from collections.abc import Iterator
from functools import cache
from typing import Any

import torch
from torch import Tensor

Form = Any
TENSOR, OBJECT = "tensor", "object"
ORDINARY = {Tensor, torch.nn.Parameter}
_PLAIN = {type(None), bool, int, str, bytes, range, torch.dtype, torch.device, torch.Size}


def flatten(value: Any, tensors: list[Tensor], objects: list[Any]) -> Form:
    """It adds the leaves to the two lists."""
    kind = type(value)
    if issubclass(kind, Tensor):
        tensors.append(value)
        return TENSOR
    if kind in _PLAIN:
        return kind, value
    if kind is float:
        return kind, value.hex()  # which tells -0.0 from 0.0, and makes NaN equal to itself
    names: tuple[Any, ...] = ()
    if kind is tuple or kind is list or _is_a_named_tuple(kind):
        if ORDINARY.issuperset(map(type, value)):  # as most calls' arguments are
            tensors += value
            return kind, names, (TENSOR,) * len(value)
        children = value
    elif kind is dict or kind is OrderedDict:
        names, children = tuple(value), value.values()
    elif _is_a_dataclass(kind):
        attributes = _attributes(value)
        names, children = tuple(attributes), attributes.values()
    else:
        objects.append(value)
        return OBJECT
    return kind, names, tuple([flatten(each, tensors, objects) for each in children])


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
