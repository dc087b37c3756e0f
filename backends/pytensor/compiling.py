"""From a Python function on arrays to Numba's machine code, once for each set of shapes."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, final

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph import Variable

from gradmark.backends.pytensor.array import Traced
from gradmark.backends.pytensor.subgraph import nested_like, variables_in
from gradmark.backends.types import Call
from gradmark.problems.definition import Function
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.trees import Tree
from gradmark.problems.inputs.values import NumpyArray

Program = tuple[Function, Callable[[Any], Tree]]  # of flat arrays, and what nests its results


def link(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Function:
    """Numba's own function, which nutpie calls too. It checks even less than `trust_input`."""
    function = pytensor.function(inputs, outputs, mode="NUMBA", on_unused_input="ignore")
    jitted: Function = function.vm.jit_fn
    return jitted


@final
class Compiled:
    """`f` takes trees of arrays. They are inputs of the graph, with their shapes in its types."""

    def __init__(self, f: Function) -> None:
        self._f = f
        self.programs: dict[Hashable, Program] = {}

    def __call__(self, *arguments: Tree) -> Tree:
        return self.bind(*arguments)()

    def bind(self, *arguments: Tree) -> Call:
        """The first call compiles."""
        # Numba would compile again for another layout.
        arrays = [np.asarray(leaf, order="C") for leaf in trees.leaves(arguments)]
        key = tuple((array.shape, array.dtype) for array in arrays)
        program = self.programs.get(key)

        def call() -> Tree:
            nonlocal program
            if program is None:
                if key not in self.programs:
                    self.programs[key] = self._compile(arguments, arrays)
                program = self.programs[key]
            run, nest = program
            return nest(iter(run(*arrays)))

        return call

    def _compile(self, arguments: Tree, arrays: list[NumpyArray]) -> Program:
        inputs = [pt.tensor(dtype=array.dtype.name, shape=array.shape) for array in arrays]
        result = self._f(*trees.rebuild(arguments, [*map(Traced, inputs)]))
        run = link(inputs, variables_in(result))
        if any(leaf is None for leaf in trees.leaves(result)):
            return run, lambda outputs: nested_like(result, outputs)
        return run, trees.builder(result)
