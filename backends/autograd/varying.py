"""The boxes of a search for a pattern. They hold all that varies with the float inputs.

Their trace lies below the derivatives' own, so even a comparison's result is in one. Python and
plain NumPy are refused their numbers, since a branch on them would go unseen.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn

import autograd.numpy as anp
import numpy as np
from autograd.builtins import DictBox, SequenceBox
from autograd.numpy.numpy_boxes import ArrayBox
from autograd.tracer import Box, getval, isbox

from gradmark.backends.sparsity.found import depends_on_values
from gradmark.diagnostics import Diagnostic

_WHOLE_NUMBERS = [bool, int, *(np.dtype(code).type for code in "?" + np.typecodes["AllInteger"])]
_OPERATORS = {
    "and": anp.bitwise_and,
    "or": anp.bitwise_or,
    "xor": anp.bitwise_xor,
    "floordiv": anp.floor_divide,
}
# autograd unboxes the arguments of these, which look at no number.
_OF_FORM_ONLY = "shape ndim iscomplexobj result_type isinstance type metadata parse_einsum_input"


@contextmanager
def boxes_for(node_type: type) -> Iterator[None]:
    """autograd picks a box by the type of its value, and has none for booleans and integers."""
    usual = dict(Box.type_mappings)
    kinds = usual | dict.fromkeys(_WHOLE_NUMBERS, ArrayBox)
    kinds |= {guarded: kind for kind, guarded in _GUARDED.items()}
    added = set(_GUARDED.values())

    def box(kind: type, value: Any, trace: int, node: Any) -> Any:
        if isinstance(node, node_type):
            kind = _GUARDED.get(kind, kind)
        return kind(value, trace, node)

    Box.types |= added
    Box.type_mappings.update({held: partial(box, kind) for held, kind in kinds.items()})
    try:
        yield
    finally:
        Box.types -= added
        for held in kinds:
            del Box.type_mappings[held]
        Box.type_mappings.update(usual)


def _guarded(kind: type) -> type:
    members: dict[str, Any] = {"_value": property(_value, Box._value.__set__), "__bool__": _refuse}
    if kind is ArrayBox:
        members |= _array_members()
    return type(kind.__name__, (kind,), members)


def _array_members() -> dict[str, Any]:
    """Outside the search these are plain arrays, which can do more than a box."""
    members = {
        "__array_function__": _numpy_function,
        "__invert__": anp.invert,
        "__pos__": anp.positive,
        "real": property(anp.real),
        "imag": property(anp.imag),
        "conj": anp.conj,
        "copy": anp.copy,
        "dot": anp.dot,
    }
    for name, function in _OPERATORS.items():
        members[f"__{name}__"] = function
        members[f"__r{name}__"] = lambda box, other, function=function: function(other, box)
    numbers = "__array__", "__float__", "__int__", "__index__", "item", "tolist"
    return members | dict.fromkeys(numbers, _refuse)


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise depends_on_values(Diagnostic("asks-for-boxed-numbers"))


def _numpy_function(_: Any, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    if function.__module__ != "numpy" or not any(map(isbox, args)):
        _refuse()
    return getattr(anp, function.__name__)(*args, **kwargs)


def _value(box: Any) -> Any:
    """Only autograd itself may open a box, which `getval` would do for anyone."""
    reader: Any = sys._getframe(1)
    while reader.f_code is getval.__code__:
        reader = reader.f_back
    is_autograd = reader.f_globals.get("__name__", "").startswith("autograd.")
    is_untraced_call = reader.f_code is anp.shape.__code__
    if not is_autograd or (
        is_untraced_call and reader.f_locals["f_raw"].__name__ not in _OF_FORM_ONLY.split()
    ):
        raise depends_on_values(Diagnostic("leaves-boxes"))
    return Box._value.__get__(box)


_GUARDED = {kind: _guarded(kind) for kind in (ArrayBox, SequenceBox, DictBox)}
