"""Which of NumPy's arrays and Python's floats become a jaxpr's inputs.

As inputs they can change without a new kernel. But a function may treat them otherwise than a
tracer: it may test their type, or subtract in float64 what JAX would hold in float32.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import jax
import numpy as np
from jax.extend import core

from gradmark.acceleration.examples import like
from gradmark.acceleration.jax import context
from gradmark.acceleration.jax.calls import Leaf, is_host_array, is_host_number
from gradmark.acceleration.jax.tracing import Trace, traced
from gradmark.compiler.frontends.jax import jaxprs

TOLERANCE = 1e-5
# These compute nothing.
_MOVES = """
    broadcast_in_dim convert_element_type device_put jit reshape slice squeeze stage transpose
""".split()


def lifted(exact: Trace, leaves: Sequence[Leaf], compared: dict[Any, bool]) -> Trace:
    """The trace with the most inputs that computes what the `exact` one does.

    `compared` keeps the results of comparisons that had to be compiled.
    """
    call = exact.call
    others = [leaf for at, leaf in enumerate(call.leaves) if at not in exact.positions]
    choices: dict[int, Callable[[Any], bool]] = {
        sum(map(is_input, others)): is_input for is_input in (is_host_number, is_host_array)
    }
    for count, is_input in choices.items():
        with suppress(Exception):  # the function needs their numbers
            if count and _is_faithful(trace := traced(call, leaves, is_input), exact, compared):
                return trace
    return exact


def _is_faithful(trace: Trace, exact: Trace, compared: dict[Any, bool]) -> bool:
    ours, theirs = _operations(trace.jaxpr), _operations(exact.jaxpr)
    if theirs - ours or trace.jaxpr.out_avals != exact.jaxpr.out_avals:
        return False
    if ours == theirs:
        return True
    # Some arithmetic that NumPy or Python did is now JAX's.
    key = frozenset(ours.items()), frozenset(theirs.items()), context.settings()
    if key not in compared:
        pairs = zip(_evaluated(trace), _evaluated(exact), strict=True)
        compared[key] = all(np.allclose(a, b, TOLERANCE, 0, equal_nan=True) for a, b in pairs)
    return compared[key]


def _operations(jaxpr: Any) -> Counter[str]:
    return Counter(it.name for it in jaxprs.primitives_in(jaxpr) if it.name not in _MOVES)


def _evaluated(trace: Trace) -> list[Any]:
    """Both traces have the same tracers in the same order, and so get the same numbers for them."""
    pairs = [*zip(trace.inputs, trace.jaxpr.in_avals, strict=True)]
    made_up = iter(like([], [aval for x, aval in pairs if context.is_tracer(x)]))
    arrays = [next(made_up) if context.is_tracer(x) else x for x, _ in pairs]
    with context.apart():
        return [*map(np.asarray, jax.jit(core.jaxpr_as_fun(trace.jaxpr))(*arrays))]
