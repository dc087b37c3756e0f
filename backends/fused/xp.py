"""The `xp` that traces a loss into tensors: the compiler's functions, and transforms of trees."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from gradmark.backends.numpy import xp as numpy_xp
from gradmark.backends.xp import names, namespace, transforms
from gradmark.compiler.arrays import batching, control, functions, indexing, rules, tensors
from gradmark.compiler.arrays.control import Tensors
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.tensors import as_tensor
from gradmark.compiler.frontends import xp as front_end
from gradmark.problems.definition import Function
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.trees import Tree


def _arrays(tree: Tree, model: Tree) -> list[Tensor]:
    """Its leaves in the model's order, without those that are None."""
    return [as_tensor(leaf) for leaf in trees.leaves_like(model, tree) if leaf is not None]


def _like(model: Tree, arrays: Tensors) -> Tree:
    stream = iter(arrays)
    return trees.map_leaves(lambda leaf: None if leaf is None else next(stream), model)


def vmap(f: Function, in_axes: Any = 0, out_axes: int = 0) -> Function:
    def mapped(*args: Any) -> Tree:
        given = zip(trees.leaves(args), transforms.axes_of_leaves(in_axes, args), strict=True)
        pairs = [(leaf, None if leaf is None else axis) for leaf, axis in given]
        lengths = [leaf.shape[axis] for leaf, axis in pairs if axis is not None]
        result: Tree = None

        def body(row: Tensor) -> Tensors:
            nonlocal result
            rows = [x if axis is None else indexing.take(x, row, axis) for x, axis in pairs]
            result = f(*trees.rebuild(args, rows))
            return _arrays(result, result)

        stacked = batching.vmap(body, _common_length("vmap", lengths))
        return _like(result, [functions.moveaxis(x, 0, out_axes) for x in stacked])

    return mapped


def _common_length(transform: str, lengths: Sequence[Any]) -> Any:
    if any(each != lengths[0] for each in lengths):
        raise ValueError(f"xp.{transform} is given axes of the lengths {lengths}")
    return lengths[0]


class _NarrowStateError(Exception):
    """A loop's body has given a wider dtype than the state started with, as in `0 + x`."""

    def __init__(self, widened: Tensors) -> None:
        self.widened = widened


def _following(state: Tree, init: Tree, first: Tensors) -> Tensors:
    following = _arrays(state, init)
    wide = [*map(tensors.common_dtype, first, following)]
    if wide != [x.dtype for x in first]:
        raise _NarrowStateError([*map(tensors.cast, first, wide)])
    return following


def _with_wide_states(loop: Callable[[Tensors], Any], init: Tree) -> Any:
    first: Tensors = [tensors.cast(x, x.dtype) for x in _arrays(init, init)]
    while True:
        try:
            return loop(first)
        except _NarrowStateError as error:
            first = error.widened


def scan(
    f: Function, init: Tree, xs: Tree = None, length: Any = None, reverse: bool = False
) -> tuple[Tree, Tree]:
    def in_steps_order(arrays: Tensors) -> Tensors:
        return [functions.flip(x, 0) for x in arrays] if reverse else arrays

    columns = in_steps_order(_arrays(xs, xs))
    lengths = [x.shape[0] for x in columns] or [transforms.scan_length(None, length)]
    y: Tree = None

    def body(first: Tensors, step: Tensor, states: Tensors) -> tuple[Tensors, Tensors]:
        nonlocal y
        state, y = f(_like(init, states), _like(xs, [x[step] for x in columns]))
        return _following(state, init, first), _arrays(y, y)

    count = _common_length("scan", lengths)
    finals, stacked = _with_wide_states(
        lambda first: control.scan(partial(body, first), first, count), init
    )
    return _like(init, finals), _like(y, in_steps_order(stacked))


def while_loop(cond: Function, body: Function, init: Tree, max_steps: int | None = None) -> Tree:
    transforms.require_step_count(max_steps)

    def test(step: Tensor, states: Tensors) -> Any:
        goes_on = cond(_like(init, states))
        if max_steps is None:
            return goes_on
        return tensors.apply("logical_and", goes_on, step < max_steps)

    def loop(first: Tensors) -> Tensors:
        return control.while_loop(
            test, lambda _, states: _following(body(_like(init, states)), init, first), first
        )

    return _like(init, _with_wide_states(loop, init))


def custom_vjp(fun: Function, nondiff_argnums: Sequence[int] = ()) -> transforms.CustomVjp:
    name = getattr(fun, "__name__", "an xp.custom_vjp")
    return transforms.CustomVjp(partial(_attach, name), fun, nondiff_argnums)


def _attach(name: str, call: transforms.Ruled, leaves: list[Any]) -> Tree:
    if not any(map(rules.moves, leaves)):
        return call.value(leaves)
    result, residuals = call.forward([*map(rules.held, leaves)])
    values = _arrays(result, result)
    placeholders = [rules.placeholder(each.shape, each.dtype) for each in values]
    pairs = zip(call.backward(residuals, _like(result, placeholders)), leaves, strict=True)
    pulled = [(as_tensor(it), leaf) for it, leaf in pairs if it is not None and rules.moves(leaf)]
    if any(map(rules.moves, [*values, *(it for it, _ in pulled)])):
        rules.refuse(name, "which uses a variable that is not among its arguments")
    return _like(result, rules.from_cotangents(name, values, placeholders, pulled))


def _stop_gradient(leaf: Any) -> Any:
    is_moving = isinstance(leaf, Tensor) and leaf.kind == "float"
    return tensors.apply("stop_gradient", leaf) if is_moving else leaf


def _or_numpy(traced: Function, plain: Function | None) -> Function:
    """What involves no input is a constant, and Python may want its value."""

    def either(*args: Any, **kwargs: Any) -> Any:
        if plain and not tensors.holds_a_tensor([*args, *kwargs.values()]):
            return plain(*args, **kwargs)
        return traced(*args, **kwargs)

    return either


def _make() -> namespace.Xp:
    on_numpy = numpy_xp.make("float64")
    plain = vars(on_numpy) | {f"linalg.{name}": it for name, it in vars(on_numpy.linalg).items()}
    members = {name: _or_numpy(it, plain.get(name)) for name, it in front_end.FUNCTIONS.items()}
    members |= front_end.CREATING
    members |= {
        "linspace": np.linspace,
        "vmap": vmap,
        "scan": scan,
        "while_loop": while_loop,
        "checkpoint": lambda f: f,
        "custom_vjp": custom_vjp,
        "stop_gradient": partial(trees.map_leaves, _stop_gradient),
    }
    return namespace.make_xp(
        "numba-fused", members=namespace.members_of(np, names.DTYPES) | members
    )


XP: Any = _make()
