"""A Python function of arrays as a CasADi `Function`."""

from collections.abc import Sequence
from typing import Any

import casadi
from casadi import MX

from gradmark.backends.casadi.array import Scope, Symbolic, asarray, is_active, symbol, tracing
from gradmark.problems.definition import Function
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.trees import Tree

# CasADi would otherwise differentiate some calls by forming their whole Jacobian.
OPTIONS = {"jac_penalty": -1, "max_io": 0}


class Closure:
    """`f`, traced on arrays like those given. Its inputs are these, then what it has captured."""

    def __init__(self, f: Function, likes: Sequence[Symbolic], data: Sequence[bool] = ()) -> None:
        """`data` marks the arguments that nothing differentiates for."""
        scope = Scope()
        with tracing(scope):
            given = [symbol(like) for like in likes]
            marked = zip(given, data, strict=False)
            scope.inactive |= {hash(each.expression) for each, is_data in marked if is_data}
            self.result = trees.map_leaves(_as_array, f(*given))
            self.arrays = arrays_in(self.result)
            self.outputs = [each.column for each in self.arrays]
        self.captured = [outer for outer, _ in scope.captured.values()]
        self.inputs = [each.expression for each in given]
        self.inputs += [inner for _, inner in scope.captured.values()]
        self.active = [hash(each) not in scope.inactive for each in self.inputs]

    def function(self, name: str, **options: Any) -> casadi.Function:
        options = OPTIONS | {"is_diff_in": self.active} | options
        return casadi.Function(name, self.inputs, self.outputs, options)

    def operands(self, arrays: Sequence[Symbolic]) -> list[MX]:
        return [each.column for each in (*arrays, *self.captured)]

    def results(self, columns: Sequence[MX]) -> Tree:
        made = (like.like(column) for like, column in zip(self.arrays, columns, strict=True))
        return refilled(self.result, made)


def are_data(arrays: Sequence[Symbolic]) -> list[bool]:
    return [not is_active(each) for each in arrays]


def _as_array(leaf: Any) -> Symbolic | None:
    return None if leaf is None else asarray(leaf)


def arrays_in(tree: Tree) -> list[Symbolic]:
    return [asarray(leaf) for leaf in trees.leaves(tree) if leaf is not None]


def refilled(tree: Tree, arrays: Any) -> Tree:
    """With those in place of `arrays_in(tree)`."""
    stream = iter(arrays)
    return trees.map_leaves(lambda leaf: None if leaf is None else next(stream), tree)
