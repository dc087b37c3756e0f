"""A function of nested tuples of arrays, as a kernel. The operators beyond `vjp` are such."""

from collections.abc import Callable, Sequence
from typing import Any, final

from gradmark.compiler.compiling import Fused
from gradmark.problems.definition import Function
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.trees import Tree
from gradmark.problems.types import Array


@final
class Staged:
    """Its arguments, and its results, are nested alike in every call."""

    def __init__(self, f: Function, dtype: str, run: Callable[[Fused, list[Array]], Any]) -> None:
        """`run` gives the outputs of a kernel for its arrays."""
        self._f, self._run = f, run
        self.fused = Fused(self._of_arrays, 0, dtype, frees_lengths=False)

    def __call__(self, *arguments: Any) -> Tree:
        self._arguments = arguments
        outputs = self._run(self.fused, _arrays_in(arguments))
        return self._nested(iter(outputs))

    def _of_arrays(self, *arrays: Array) -> list[Array]:
        result = self._f(*trees.rebuild(self._arguments, arrays))
        self._nested = trees.builder(result)
        return trees.leaves(result)


def _arrays_in(nested: Sequence[Any]) -> list[Array]:
    """As `trees.leaves`, which is too slow for a timed call."""
    arrays = []
    for each in nested:
        if isinstance(each, tuple):
            arrays += _arrays_in(each)
        else:
            arrays.append(each)
    return arrays
