"""Trees as a function sees them. JAX sorts a dict's keys, but `data.values()` does not."""

from collections.abc import Iterable
from typing import Any

import jax


def flattened(tree: Any) -> tuple[list[Any], Any]:
    """The leaves in JAX's order, and a structure that gives each dict its own order back."""
    leaves, structure = jax.tree.flatten(tree, is_leaf=_is_unsorted)
    if dict in map(type, leaves):
        return jax.tree.flatten(_with_orders(tree))
    return leaves, structure


@jax.tree_util.register_pytree_node_class
class _OrderedDict:
    def __init__(self, entries: dict[Any, Any]) -> None:
        self._entries = entries

    def tree_flatten(self) -> tuple[list[Any], tuple[Any, ...]]:
        values = [_with_orders(self._entries[key]) for key in sorted(self._entries)]
        return values, tuple(self._entries)

    @classmethod
    def tree_unflatten(cls, keys: tuple[Any, ...], values: Iterable[Any]) -> dict[Any, Any]:
        by_key = dict(zip(sorted(keys), values, strict=True))
        return {key: by_key[key] for key in keys}


def _is_unsorted(node: Any) -> bool:
    return type(node) is dict and [*node] != sorted(node)


def _with_orders(tree: Any) -> Any:
    return jax.tree.map(
        lambda it: _OrderedDict(it) if type(it) is dict else it, tree, is_leaf=_is_unsorted
    )
