"""A function's graph, apart from the graph that it is called in, and its derivatives."""

from collections.abc import Iterable, Sequence
from typing import Any, final

import pytensor.tensor as pt
from pytensor import gradient
from pytensor.graph import FunctionGraph, Variable, graph_replace, rewrite_graph
from pytensor.graph.traversal import explicit_graph_inputs, truncated_graph_inputs

from gradmark.backends.pytensor.array import Traced, asarray, is_float, variable_of, with_shape
from gradmark.backends.types import Arrays, PullBack
from gradmark.problems.definition import Function
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.trees import Tree


def variables_in(tree: Tree) -> list[Variable]:
    return [asarray(leaf).variable for leaf in trees.leaves(tree) if leaf is not None]


def nested_like(model: Tree, arrays: Iterable[Any]) -> Tree:
    """The inverse of `variables_in`: each None of the model stays."""
    stream = iter(arrays)
    return trees.map_leaves(lambda leaf: None if leaf is None else next(stream), model)


def placeholder(like: Any, without_axis: int | None = None) -> Traced:
    array = asarray(like)
    shape = list(array.shape)
    if without_axis is not None:
        del shape[without_axis]
    return Traced(pt.tensor(dtype=array.dtype.name, shape=shape))


@final
class Subgraph:
    """Of `f(*placeholders)`. Its `inputs` are those, and then one for each array in `captured`."""

    def __init__(self, f: Function, *placeholders: Tree) -> None:
        self.result = f(*placeholders)
        own, outputs = variables_in(placeholders), variables_in(self.result)
        self._shapes = [output.type.shape for output in outputs]
        # Floats that do not depend on the arguments are computed outside. Integers are not cut
        # off, since PyTensor reads the lengths of arrays from them.
        outside = truncated_graph_inputs(outputs, own) if own else outputs
        cuts = {each: each.type() for each in outside if each not in own and _is_open_float(each)}
        outputs = replaced(outputs, cuts)
        known = {*own, *cuts.values()}
        roots = {each: each.type() for each in explicit_graph_inputs(outputs) if each not in known}
        self.captured = [*cuts, *roots]
        self.inputs = [*own, *cuts.values(), *roots.values()]
        self.outputs = _ready_for_gradient(self.inputs, replaced(outputs, roots))

    def at(self, *inputs: Variable) -> list[Variable]:
        outputs = replaced(self.outputs, dict(zip(self.inputs, inputs, strict=True)))
        return [array.variable for array in self.shaped(outputs)]

    def shaped(self, outputs: Sequence[Variable], leading: tuple[int, ...] = ()) -> list[Traced]:
        pairs = zip(outputs, self._shapes, strict=True)
        return [with_shape(output, (*leading, *shape)) for output, shape in pairs]


def replaced(outputs: list[Variable], replacements: dict[Variable, Variable]) -> list[Variable]:
    if not outputs or not replacements:
        return outputs
    return list(graph_replace(outputs, replacements, strict=False))


def _is_open_float(variable: Variable) -> bool:
    """Rewrites must see constants, as that of log(1 + x) does."""
    depends_on_input = next(iter(explicit_graph_inputs([variable])), None) is not None
    return depends_on_input and isinstance(variable, pt.TensorVariable) and is_float(variable)


def _ready_for_gradient(inputs: list[Variable], outputs: list[Variable]) -> list[Variable]:
    """PyMC runs these rewrites before `grad`. Without them, that of log(1 + eˣ) overflows."""
    graph = FunctionGraph(inputs, outputs, clone=True, copy_inputs=False)
    # The one that is left out would remove each `stop_gradient`.
    rewrite_graph(graph, include=("canonicalize", "stabilize"), exclude=("local_view_op",))
    return list(graph.outputs)


def _at_copies(f: Function, primals: Arrays) -> tuple[Tree, list[Variable], list[Variable]]:
    """The result, its variables, and those to differentiate for.

    PyTensor tells variables apart by identity, so it gets copies: a primal may also reach `f`
    through a closure, and one output may feed another. Compiling removes them.
    """
    graph = Subgraph(f, tuple(map(placeholder, primals)))
    inputs = [variable_of(primal).copy() for primal in primals]
    outputs = [output.copy() for output in graph.at(*inputs, *graph.captured)]
    return nested_like(graph.result, graph.shaped(outputs)), outputs, inputs


def _like(derivatives: Sequence[Variable], models: Sequence[Variable]) -> Arrays:
    pairs = zip(derivatives, models, strict=True)
    return tuple(with_shape(each.astype(model.dtype), model.type.shape) for each, model in pairs)


def vjp(f: Function, primals: Arrays) -> tuple[Any, PullBack]:
    result, outputs, inputs = _at_copies(f, primals)

    def pull_back(cotangent: Any) -> Arrays:
        """The cotangent may be for the first outputs alone. The others are then an aux."""
        seeds = variables_in(cotangent)
        pulled = gradient.pullback(
            outputs[: len(seeds)], inputs, seeds, disconnected_inputs="ignore"
        )
        return _like(pulled, inputs)

    return result, pull_back


def jvp(f: Function, primals: Arrays, tangents: Arrays) -> tuple[Any, Any]:
    result, outputs, inputs = _at_copies(f, primals)
    seeds = variables_in(tangents)
    slopes = gradient.pushforward(outputs, inputs, seeds, disconnected_outputs="ignore")
    return result, nested_like(result, _like(slopes, outputs))
