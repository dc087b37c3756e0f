"""A trace for a derived file, which holds at every length that its guards let through."""

import builtins
import math
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np

from gradmark.compiler.arrays import shaping, symbolic, tensors
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.rewrites.rolling import rolled
from gradmark.compiler.arrays.sizes import Symbol
from gradmark.compiler.arrays.symbolic import Guards, Length
from gradmark.compiler.lengths import generalising
from gradmark.compiler.lengths.generalising import FreeLengths, GeneralTrace

Function = Callable[..., Any]

# The packages that are written for symbolic dimensions, and ask about them in ways of their own.
_AWARE = ("jax.", "jaxlib.", "gradmark.compiler.")
_QUESTIONS: dict[str, Function] = {
    **{f"__{name}__": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    "__hash__": hash,
    "__bool__": bool,
}


def guarded(
    f: Function, arguments: Sequence[Tensor], proposal: FreeLengths, front_end: str
) -> GeneralTrace:
    """`proposal` says which axes may change, and which of them change together.

    A length is compiled in if the loss cannot run without knowing it.
    """
    symbols = {it: None for shape in proposal.shapes for it in shape if isinstance(it, Symbol)}
    all_but_one = [[it for it in symbols if it != each] for each in symbols]
    for free in filter(None, [[*symbols], *all_but_one]):
        try:
            return _traced(f, arguments, proposal, free, front_end)
        except Exception:  # noqa: BLE001 - it ran with plain lengths, so it needs them
            continue
    return _traced(f, arguments, proposal, [], front_end)


def _traced(
    f: Function,
    arguments: Sequence[Tensor],
    proposal: FreeLengths,
    free: Sequence[Symbol],
    front_end: str,
) -> GeneralTrace:
    guards: Guards = {}
    known = {it.text: Length(it.text, it.value, guards) for it in free}
    given = [
        replace(x, shape=tuple(known.get(str(it), n) for it, n in zip(shape, x.shape, strict=True)))
        for x, shape in zip(arguments, proposal.shapes, strict=True)
    ]
    if front_end == "jax":
        steps = {name: proposal.steps[group] for group, name in proposal.names.items()}
        outputs = _traced_by_jax(f, given, known, steps)
    elif front_end == "torch":
        outputs = _traced_by_torch(f, given)
    else:
        functions = {name: getattr(Length, name) for name in symbolic.FUNCTIONS}
        with _keeping_symbolic(Tensor, Length, functions, shaping.arange):
            outputs = [*map(tensors.as_tensor, f(*given))]
    outputs = rolled(outputs)  # which may pin a length, and so add a guard
    return generalising.with_symbols(outputs, [x.shape for x in given], [*guards])


@contextmanager
def _keeping_symbolic(
    array: type[Any],
    length: type[Any] | tuple[type[Any], ...],
    functions: Mapping[str, Function],
    arange: Function,
) -> Iterator[None]:
    """Python's `len` can return only an int, and `math` and `np.arange` take only numbers."""
    plain_len = len

    def symbolic_len(value: Any) -> Any:
        return value.shape[0] if isinstance(value, array) and value.shape else plain_len(value)

    def either(plain: Function, for_lengths: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            is_symbolic = any(isinstance(each, length) for each in args)
            return (for_lengths if is_symbolic else plain)(*args, **kwargs)

        return call

    with ExitStack() as stack:
        for name, function in functions.items():
            stack.enter_context(patch.object(math, name, either(getattr(math, name), function)))
        stack.enter_context(patch.object(np, "arange", either(np.arange, arange)))
        stack.enter_context(patch.object(builtins, "len", symbolic_len))
        yield


def _traced_by_torch(f: Function, given: Sequence[Tensor]) -> list[Tensor]:
    import torch

    from gradmark.compiler.frontends.torch import sizes, tracing

    with _keeping_symbolic(torch.Tensor, sizes.KINDS, sizes.MATH, np.arange):
        return tracing.trace(f, given)


def _traced_by_jax(
    f: Function, given: Sequence[Tensor], known: Mapping[str, Length], steps: Mapping[str, int]
) -> list[Tensor]:
    import jax

    from gradmark.compiler.frontends.jax import reader

    if not known:
        return reader.trace(f, given)
    # Each of JAX's variables counts the steps in which a length may change, and is at least 1.
    variables = jax.export.symbolic_shape(", ".join(known))
    counts, dimensions = dict[str, Any](), dict[str, Any]()
    for (name, length), variable in zip(known.items(), variables, strict=True):
        counts[name] = length // steps[name] if steps[name] > 1 else length
        dimensions[name] = variable * steps[name] + int(length % steps[name])
        if counts[name] < 1:
            raise ValueError("JAX has no symbolic dimension for an empty axis")
    wholes = {str(dimension): known[name] for name, dimension in dimensions.items()}

    def length_of(value: Any) -> Any:
        if not jax.export.is_symbolic_dim(value):
            return value
        if str(value) in wholes:
            return wholes[str(value)]
        names = {"floordiv": lambda a, b: a // b, "mod": lambda a, b: a % b, **counts}
        return eval(str(value).replace("^", "**"), names)

    shapes = [[dimensions[n.text] if isinstance(n, Length) else n for n in x.shape] for x in given]
    functions = {name: getattr(jax.numpy, name) for name in symbolic.FUNCTIONS}
    kind = type(variables[0])
    with (
        _answering_with_guards(kind, length_of, functions),
        _keeping_symbolic(jax.core.Tracer, kind, functions, jax.numpy.arange),
    ):
        return reader.Reader(length_of).trace(f, shapes, given)


@contextmanager
def _answering_with_guards(
    kind: type[Any], length_of: Callable[[Any], Any], functions: Mapping[str, Function]
) -> Iterator[None]:
    """Left alone, JAX would tell the loss that a dimension is true, and equal to no number."""

    def method(name: str, own: Function) -> Function:
        def answer(*operands: Any) -> Any:
            if sys._getframe(1).f_globals.get("__name__", "").startswith(_AWARE):
                return own(*operands)
            return _QUESTIONS[name](*map(length_of, operands))

        return answer

    def as_method(function: Function) -> Function:
        return lambda dimension: function(dimension)

    def power(dimension: Any, exponent: Any) -> Any:
        """JAX's own takes only whole exponents from zero."""
        if isinstance(exponent, float) or (isinstance(exponent, int) and exponent < 0):
            return (dimension * 1.0) ** exponent
        return whole_power(dimension, exponent)

    whole_power = kind.__pow__
    methods = {name: method(name, getattr(kind, name)) for name in _QUESTIONS if name != "__bool__"}
    methods["__bool__"] = method("__bool__", lambda dimension: True)
    methods["__pow__"] = power
    methods |= {name: as_method(it) for name, it in functions.items()}  # NumPy's call these
    with ExitStack() as stack:
        for name, function in methods.items():
            stack.enter_context(patch.object(kind, name, function, create=True))
        yield
