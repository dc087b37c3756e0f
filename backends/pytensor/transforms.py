"""`xp`'s transforms, as PyTensor's `scan`, `vectorize_graph` and `OpFromGraph`."""

from functools import partial
from typing import Any

import pytensor
import pytensor.tensor as pt
from pytensor import gradient
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Variable, vectorize_graph
from pytensor.scan.utils import until

from gradmark.backends.errors import UnsupportedError
from gradmark.backends.pytensor.array import (
    Traced,
    asarray,
    is_float,
    lifted,
    promoted,
    traced,
    with_shape,
)
from gradmark.backends.pytensor.subgraph import (
    Subgraph,
    nested_like,
    placeholder,
    replaced,
    variables_in,
)
from gradmark.backends.xp.transforms import Ruled, axes_of_leaves, require_step_count, scan_length
from gradmark.diagnostics import Diagnostic
from gradmark.problems.definition import Function
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.trees import Tree


def _map_arrays(function: Function, tree: Tree) -> Tree:
    return trees.map_leaves(lambda leaf: None if leaf is None else function(leaf), tree)


def stop_gradient(x: Tree) -> Tree:
    return _map_arrays(lifted(gradient.disconnected_grad), x)


def _loop_body(step: Function, init: Tree, xs: Tree) -> tuple[Subgraph, list[Variable]]:
    """Of `step(x, carry)`, and the first carry. That takes the dtypes that a step gives it."""

    def ordered(x: Tree, carry: Tree) -> tuple[Tree, Tree]:
        new, rest = step(x, carry)
        return trees.leaves_like(init, new), rest

    x = _map_arrays(partial(placeholder, without_axis=0), xs)
    starts = variables_in(init)
    while True:
        body = Subgraph(ordered, x, nested_like(init, [*map(placeholder, starts)]))
        widened = [promoted(pair)[0] for pair in zip(starts, body.outputs, strict=False)]
        if [each.dtype for each in widened] == [each.dtype for each in starts]:
            return body, starts
        starts = widened


def _last_carry(init: Tree, starts: list[Variable], histories: list[Variable]) -> Tree:
    pairs = zip(histories, starts, strict=False)
    return nested_like(init, [with_shape(steps[-1], start.type.shape) for steps, start in pairs])


def scan(
    f: Function, init: Tree, xs: Tree = None, length: int | None = None, reverse: bool = False
) -> tuple[Tree, Tree]:
    length = scan_length(xs, length)
    body, starts = _loop_body(lambda x, carry: f(carry, x), init, xs)
    ys_like = variables_in(body.result[1])
    if length == 0 or not body.outputs:
        empty = [asarray(pt.zeros((0, *y.type.shape), y.dtype)) for y in ys_like]
        return init, nested_like(body.result[1], empty)
    histories = pytensor.scan(
        body.at,
        sequences=variables_in(xs),
        outputs_info=[*starts, *(None for _ in ys_like)],
        non_sequences=body.captured,
        n_steps=length,
        go_backwards=reverse,
        return_list=True,
        return_updates=False,
    )
    ys = [
        with_shape(steps[::-1] if reverse else steps, (length, *y.type.shape))
        for steps, y in zip(histories[len(starts) :], ys_like, strict=True)
    ]
    return _last_carry(init, starts, histories), nested_like(body.result[1], ys)


def while_loop(cond: Function, body: Function, init: Tree, max_steps: int | None = None) -> Tree:
    """A scan that ends early. It tests only after a step, so its first may have to be undone."""
    require_step_count(max_steps)
    if max_steps is None:
        raise UnsupportedError(Diagnostic("pytensor-unbounded-loop"))
    if max_steps == 0:
        return init

    def step(_: None, state: Tree) -> tuple[Tree, Any]:
        new = body(state)
        return new, cond(new)

    def step_and_test(*inputs: Variable) -> tuple[list[Variable], Any]:
        *state, goes_on = graph.at(*inputs)
        return state, until(pt.eq(goes_on, 0))

    graph, starts = _loop_body(step, init, None)
    is_entered = asarray(cond(init)).variable
    histories = pytensor.scan(
        step_and_test,
        # A step that is undone must not put a NaN into the derivative.
        outputs_info=[pt.where(is_entered, x, gradient.disconnected_grad(x)) for x in starts],
        non_sequences=graph.captured,
        n_steps=max_steps,
        return_list=True,
        return_updates=False,
    )
    ends = zip(variables_in(_last_carry(init, starts, histories)), starts, strict=True)
    return nested_like(init, [Traced(pt.where(is_entered, end, start)) for end, start in ends])


def vmap(f: Function, in_axes: Any = 0, out_axes: int = 0) -> Function:
    def mapped(*args: Tree) -> Tree:
        leaves = trees.leaves(args)
        batches: dict[Variable, Variable] = {}
        for at, axis in enumerate(axes_of_leaves(in_axes, args)):
            if axis is not None and leaves[at] is not None:
                whole, leaves[at] = asarray(leaves[at]), placeholder(leaves[at], axis)
                batches[leaves[at].variable] = pt.moveaxis(whole.variable, axis, 0)
        count = next(iter(batches.values())).type.shape[0]
        result = f(*trees.rebuild(args, leaves))
        rows, arrays = variables_in(result), []
        for row, batch in zip(rows, vectorize_graph(rows, batches), strict=True):
            shape = (count, *row.type.shape)
            if batch.ndim == row.ndim:  # it is the same for every row
                batch = pt.broadcast_to(batch, shape)
            arrays.append(Traced(pt.moveaxis(with_shape(batch, shape).variable, 0, out_axes)))
        return nested_like(result, arrays)

    return mapped


def _as_one_operation(graph: Subgraph, arguments: Tree, **options: Any) -> Tree:
    operation = OpFromGraph(graph.inputs, graph.outputs, on_unused_input="ignore", **options)
    outputs = operation(*variables_in(arguments), *graph.captured, return_list=True)
    return nested_like(graph.result, graph.shaped(outputs))


def checkpoint(f: Function) -> Function:
    """An operation that is not inlined keeps only its inputs, and its gradient starts from them."""

    def checkpointed(*args: Tree) -> Tree:
        return _as_one_operation(Subgraph(f, *_map_arrays(placeholder, args)), args)

    return checkpointed


def attach_rule(ruled: Ruled, leaves: list[Any]) -> Tree:
    """The gradient calls `fwd` for the residuals. Compiling merges that with the value's work."""
    graph = Subgraph(ruled.value, _map_arrays(placeholder, leaves))
    count = len(variables_in(leaves))

    def pullback(
        inputs: list[Variable], outputs: list[Variable], cotangents: list[Variable]
    ) -> list[Variable]:
        seeds = [
            pt.zeros_like(output) if isinstance(seed.type, gradient.DisconnectedType) else seed
            for output, seed in zip(outputs, cotangents, strict=True)
        ]
        _, residuals = ruled.forward(nested_like(leaves, [*map(traced, inputs[:count])]))
        pulled = ruled.backward(residuals, nested_like(graph.result, graph.shaped(seeds)))
        given = [each for each, leaf in zip(pulled, leaves, strict=True) if leaf is not None]
        derivatives = replaced(
            [*map(_derivative_for, inputs, given)],
            dict(zip(graph.captured, inputs[count:], strict=True)),
        )
        for at, captured in enumerate(inputs[count:], count):
            derivatives.append(gradient.grad_not_implemented("xp.custom_vjp", at, captured))
        return derivatives

    # The rule may give a derivative for an input that the value does not depend on.
    connections = [[True for _ in graph.outputs] for _ in graph.inputs]
    return _as_one_operation(
        graph, leaves, inline=True, pullback=pullback, connection_pattern=connections
    )


def _derivative_for(argument: Variable, given: Any) -> Variable:
    if given is None or not is_float(argument):
        return pt.zeros(argument.type.shape, argument.dtype if is_float(argument) else None)
    return asarray(given, argument.dtype).variable
