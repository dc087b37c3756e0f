"""From a problem's function to the text of its derived file."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from gradmark.backends.adapter import Adapter, Objective
from gradmark.backends.fused import lengths
from gradmark.backends.fused.adapter import fused_objective
from gradmark.backends.fused.entry_points import Interface
from gradmark.backends.fused.rule_file import rule_file
from gradmark.backends.operators.arguments import Signature
from gradmark.problems.definition import Implementation
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.values import InputValues


def derived_text(
    adapter: Adapter,
    implementation: Implementation,
    point: InputValues,
    names: Sequence[str],
    target: str,
) -> str:
    """`names` are all of the problem's inputs, and `target` is numpy, torch or jax."""
    dtype, is_jax = adapter.settings.dtype, adapter.settings.native
    signature = Signature(adapter, implementation, point)
    arguments = signature.put(point)
    arrays = [*arguments.variables, *arguments.constants]
    fuse = partial(fused_objective, variables=len(arguments.variables), is_jax=is_jax)
    fused = fuse(signature.objective(), with_gradient=True, dtype=dtype)
    generated = fused.for_a_file(arrays, signature.paths(point.inputs))
    # Only the values are compared: JAX's own rules may differ by dtype, and mean the same.
    usual = fuse(signature.objective(), with_gradient=False, dtype=dtype).trace(arrays)

    def differs(objective: Objective, dtype: str) -> bool:
        try:
            with _precision(dtype, is_jax):
                other = fuse(objective, with_gradient=False, dtype=dtype).trace(arrays)
        except Exception:  # noqa: BLE001 - which is a difference
            return True
        return not lengths.are_alike(usual, other)

    def with_keys(reorder: Callable[[list[Any]], list[Any]]) -> Objective:
        other = Signature(adapter, implementation, point)
        other.function = lambda **inputs: signature.function(
            **{name: _reordered(tree, reorder) for name, tree in inputs.items()}
        )
        return other.objective()

    orders = [with_keys(lambda keys: keys[::-1]), with_keys(lambda keys: keys[1:] + keys[:1])]
    interface = Interface(
        taken=signature.wanted,
        ignored=names,
        defaults={
            it.name: it.default for it in implementation.arguments if it.default is not it.empty
        },
        minds_order=any(differs(each, dtype) for each in orders),
        minds_floats=differs(signature.objective(), "float32" if dtype == "float64" else "float64"),
    )
    return rule_file(generated, point, interface, target)


def _precision(dtype: str, is_jax: bool) -> AbstractContextManager[Any]:
    if not is_jax:
        return nullcontext()
    import jax

    context: AbstractContextManager[Any] = jax.enable_x64(dtype == "float64")
    return context


def _reordered(tree: trees.Tree, reorder: Callable[[list[Any]], list[Any]]) -> trees.Tree:
    if isinstance(tree, dict):
        return type(tree)((key, _reordered(tree[key], reorder)) for key in reorder([*tree]))
    if isinstance(tree, list | tuple):
        collect = getattr(type(tree), "_make", type(tree))  # a named tuple has _make
        return collect([_reordered(each, reorder) for each in tree])
    return tree
