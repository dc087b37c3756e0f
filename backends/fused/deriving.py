"""From a problem's function to the text of its derived file."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from gradmark.backends.adapter import Adapter
from gradmark.backends.fused import fixed_lengths
from gradmark.backends.fused.adapter import fused_objective, tracked_among
from gradmark.backends.fused.entry_points import Interface
from gradmark.backends.fused.rule_file import rule_file
from gradmark.backends.operators.arguments import Signature
from gradmark.backends.types import Objective
from gradmark.compiler.arrays import comparing
from gradmark.problems.definition import Implementation
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.values import InputValues

Route = tuple[Any, ...]  # the keys that lead to a part of the inputs
Reorder = Callable[[list[Any]], list[Any]]
# A swap and a rotation, of which every other order can be made.
_REORDERINGS: list[Reorder] = [
    lambda keys: [keys[1], keys[0], *keys[2:]],
    lambda keys: [*keys[1:], keys[0]],
]


def derived_text(
    adapter: Adapter,
    implementation: Implementation,
    point: InputValues,
    names: Sequence[str],
    target: str,
) -> tuple[str, str]:
    """The file's text, and what it says of the lengths that are compiled in.

    `names` are all of the problem's inputs, and `target` is numpy, torch or jax.
    """
    dtype, front_end = adapter.settings.dtype, adapter.settings.using or "xp"
    signature = Signature(adapter, implementation, point)
    arguments = signature.put(point)
    given = [*map(adapter.parts.user_code.track, arguments.variables), *arguments.constants]
    arrays, tracked = [*map(adapter.get, given)], tracked_among(given)
    fuse = partial(
        fused_objective, variables=len(arguments.variables), front_end=front_end, tracked=tracked
    )
    fused = fuse(signature.objective(), with_gradient=True, dtype=dtype)
    generated = fused.for_a_file(arrays, signature.paths(point.inputs))
    # Only the values are compared: JAX's own rules may differ by dtype, and mean the same.
    usual = fuse(signature.objective(), with_gradient=False, dtype=dtype).trace(arrays)

    def differs(objective: Objective, dtype: str, are_equal: Callable[..., bool]) -> bool:
        try:
            with _precision(dtype, front_end):
                other = fuse(objective, with_gradient=False, dtype=dtype).trace(arrays)
        except Exception:  # noqa: BLE001 - which is a difference
            return True
        return not are_equal(usual, other)

    def with_another_order(route: Route, reorder: Reorder) -> Objective:
        other = Signature(adapter, implementation, point)
        other.function = lambda **inputs: signature.function(**_reordered(inputs, route, reorder))
        return other.objective()

    # One dict at a time, since a loss may pair up the values of two.
    dicts = [it for name in signature.wanted for it in _dicts_in(point.inputs[name], (name,))]
    orders = (with_another_order(route, reorder) for route in dicts for reorder in _REORDERINGS)
    other_dtype = "float32" if dtype == "float64" else "float64"
    interface = Interface(
        taken=signature.wanted,
        ignored=names,
        defaults={
            it.name: it.default for it in implementation.arguments if it.default is not it.empty
        },
        minds_order=any(differs(each, dtype, comparing.are_equal_but_for_order) for each in orders),
        minds_floats=differs(
            signature.objective(), other_dtype, comparing.are_equal_but_for_dtypes
        ),
    )
    text = rule_file(generated, point, interface, target)
    return text, fixed_lengths.sentence(generated, [*point.inputs])


def _precision(dtype: str, front_end: str) -> AbstractContextManager[Any]:
    if front_end == "torch":
        from gradmark.compiler.frontends.torch.conversions import defaulting_to

        return defaulting_to(dtype)
    if front_end == "jax":
        from gradmark.backends.jax.float64 import x64

        return x64(dtype == "float64")
    return nullcontext()


def _dicts_in(tree: trees.Tree, route: Route) -> Iterator[Route]:
    if isinstance(tree, dict) and len(tree) > 1:
        yield route
    if isinstance(tree, dict | list | tuple):
        for key, child in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from _dicts_in(child, (*route, key))


def _reordered(tree: trees.Tree, route: Route, reorder: Reorder) -> trees.Tree:
    if not route:
        return type(tree)((key, tree[key]) for key in reorder([*tree]))
    children = copy.copy(tree) if isinstance(tree, dict) else [*tree]
    children[route[0]] = _reordered(tree[route[0]], route[1:], reorder)
    if isinstance(tree, dict):
        return children
    return getattr(type(tree), "_make", type(tree))(children)  # a named tuple has _make
