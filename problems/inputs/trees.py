"""Trees: values nested in dicts, lists, tuples and JAX's own pytrees. Anything else is a leaf."""

import operator
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

Tree = Any
Builder = Callable[[Iterator[Any]], Tree]


class StructureError(ValueError):
    """Two trees that should be nested alike are not."""


def leaves(tree: Tree) -> list[Any]:
    return leaves_like(tree, tree)


def leaves_like(model: Tree, tree: Tree) -> list[Any]:
    """What `tree` has where `model` has its leaves, in `model`'s order."""
    if _is_plain(model, dict):
        if not isinstance(tree, dict) or tree.keys() != model.keys():
            raise StructureError(f"expected a dict with the keys {list(model)}")
        return [leaf for key in model for leaf in leaves_like(model[key], tree[key])]
    if _is_plain(model, list | tuple):
        if not isinstance(tree, list | tuple) or len(tree) != len(model):
            raise StructureError(f"expected a sequence of {len(model)}")
        return [leaf for pair in zip(model, tree, strict=True) for leaf in leaves_like(*pair)]
    if node := pytree_node(model):
        other = pytree_node(tree) if type(tree) is type(model) else None
        if other is None:
            raise StructureError(f"expected a {type(model).__name__}")
        return leaves_like(node[0], other[0])
    return [tree]


def with_paths(path: str, tree: Tree) -> Iterator[tuple[str, Any]]:
    """Each leaf, with the Python expression that reaches it from `path`."""
    if _is_plain(tree, dict | list | tuple):
        for key, child in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from with_paths(f"{path}[{key!r}]", child)
    elif pytree_node(tree):
        tools = sys.modules["jax"].tree_util
        for keys, child in tools.tree_flatten_with_path(tree, lambda each: each is not tree)[0]:
            yield from with_paths(path + tools.keystr(keys), child)
    else:
        yield path, tree


def builder(model: Tree) -> Builder:
    """A function that nests a stream of leaves like `model`; quick enough for a timed call."""
    if _is_plain(model, dict):
        named = [(key, builder(child)) for key, child in model.items()]
        if isinstance(model, OrderedDict):
            return lambda stream: OrderedDict((key, build(stream)) for key, build in named)
        return lambda stream: {key: build(stream) for key, build in named}
    if _is_plain(model, list | tuple):
        parts = [builder(child) for child in model]
        collect = getattr(type(model), "_make", type(model))  # a named tuple has _make
        return lambda stream: collect([build(stream) for build in parts])
    if node := pytree_node(model):
        children, unflatten = builder(node[0]), node[1]
        return lambda stream: unflatten(children(stream))
    return next


def rebuild(model: Tree, new_leaves: Sequence[Any]) -> Tree:
    return builder(model)(iter(new_leaves))


def map_leaves(function: Callable[[Any], Any], tree: Tree) -> Tree:
    return rebuild(tree, [function(leaf) for leaf in leaves(tree)])


def _is_plain(value: Any, container: Any) -> bool:
    """A subclass of a container may be registered with JAX, and then that names its children."""
    if not isinstance(value, container):
        return False
    if type(value) in (dict, list, tuple, OrderedDict, defaultdict):
        return True
    if not (node := pytree_node(value)):
        return True
    children, _ = node
    is_named_tuple = isinstance(value, tuple) and hasattr(value, "_fields")
    has_them_all = len(children) == len(value) and all(map(operator.is_, children, value))
    return is_named_tuple and has_them_all


def pytree_node(value: Any) -> tuple[list[Any], Callable[[list[Any]], Tree]] | None:
    """The children of a class registered with JAX, such as an Equinox model, and its maker."""
    jax = sys.modules.get("jax")  # if nobody has imported it, nobody has registered anything
    if jax is None or value is None or isinstance(value, int | float | str):
        return None
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        return None  # asking JAX would break torch.compile's graph
    children, structure = jax.tree_util.tree_flatten(value, is_leaf=lambda each: each is not value)
    return None if len(children) == 1 and children[0] is value else (children, structure.unflatten)
