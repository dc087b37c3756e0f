"""Functions that are called as they are written, with nothing for a framework to differentiate."""

import dataclasses
import math
import sys
from functools import cached_property
from typing import Any, final

import numpy as np

from gradmark.backends.errors import MalformedResultError
from gradmark.backends.operators import outputs
from gradmark.backends.operators.arguments import Arguments
from gradmark.backends.operators.operation import Operation, Outcome, Passes
from gradmark.backends.types import Call
from gradmark.diagnostics import Diagnostic, diagnostic_of
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.values import InputValues, NumpyArray, is_float
from gradmark.problems.inputs.vectors import real_size, unflatten


def _is_scipys(array: Any) -> bool:
    return type(array).__module__.startswith("scipy.sparse")


class _AsWritten(Operation):
    def _set_up(self, point: InputValues) -> None:
        self._point = point
        signature, is_value = self.signature, self.task.operator.name == "value"
        self._binder = self.adapter.binder(
            signature.objective_with_aux() if is_value else signature.as_written()
        )
        self._is_lazy = False

    def _value(self, value: Any) -> NumpyArray:
        return self._one_array(self.signature.split(value).value, "value")

    def _one_array(self, tree: Any, what: str | None = None) -> NumpyArray:
        """Of a tree, the vector that a framework would have differentiated."""
        is_tree = isinstance(tree, dict | tuple | list) or dataclasses.is_dataclass(tree)
        if not is_tree and any(leaf is tree for leaf in trees.leaves(tree)):
            return self._host(tree, what)
        joined: NumpyArray = outputs.as_one_array(np, tree, lambda leaf: self._host(leaf, what))
        return joined

    def _bind(self, arguments: Arguments) -> Call:
        if self.adapter.settings.backend.compiled:
            return self._binder(arguments.variables, arguments.constants)
        call = self.signature.direct_call(
            self.signature.inputs(arguments.variables, arguments.constants)
        )
        return (lambda: trees.map_leaves(self._finished, call())) if self._is_lazy else call

    def finish_on_the_clock(self, result: Any) -> str | None:
        if self.adapter.settings.backend.compiled:
            return None
        lazy = [type(leaf) for leaf in trees.leaves(result) if self._may_be_lazy(leaf)]
        if not lazy:
            return None
        self._is_lazy = True
        library = lazy[0].__module__.partition(".")[0]
        return f"{library}.{lazy[0].__name__}"

    def _may_be_lazy(self, leaf: Any) -> bool:
        """Another library's array may compute only once it is asked for its numbers."""
        if isinstance(leaf, np.ndarray | np.generic) or self.adapter.settings.device != "cpu":
            return False
        is_own = isinstance(leaf, self._own_type) or _is_scipys(leaf)
        return not is_own and hasattr(leaf, "__array__")

    @cached_property
    def _own_type(self) -> type:
        return type(self.adapter.put(np.zeros(1, np.float32)))

    def _finished(self, leaf: Any) -> Any:
        return np.asarray(leaf) if self._may_be_lazy(leaf) else leaf


@final
class Value(_AsWritten):
    def read(self, result: Any) -> Outcome:
        return Outcome(self._value(result))


@final
class Rule(_AsWritten):
    def read(self, result: Any) -> Outcome:
        operator = self.task.operator
        if operator.name == "pullback":
            return Outcome(None, self._like_wrt(result))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise MalformedResultError(Diagnostic("rule-returns-no-pair", what=operator.noun))
        value, derivative = self._value(result[0]), result[1]
        if operator.name == "jvp":
            return Outcome(value, [self._one_array(derivative)], pushed=True)
        if not operator.is_matrix:
            return Outcome(value, self._like_wrt(derivative))
        if (matrix := self._as_one_sparse(derivative)) is not None:
            return Outcome(value, matrix=matrix)
        rows = self._hessian(derivative) if operator.order == 2 else self._jacobian(derivative)
        return Outcome(value, rows, lines=np.arange(len(rows[0])))

    def gradient_arrays(self, result: Any) -> list[Any]:
        return self._leaves(result[1])

    def _like_wrt(self, derivative: Any) -> list[NumpyArray]:
        return self._pulled(self._leaves(derivative))

    def _leaves(self, derivative: Any) -> list[Any]:
        wrt, networks = self._point.wrt_tree, self._point.networks
        if len(self._point.wrt) == 1 and self._point.wrt[0] in networks:
            derivative = networks[self._point.wrt[0]].by_name(derivative)
        try:
            leaves = trees.leaves_like(wrt, derivative)
        except trees.StructureError as error:
            what, cause = self.task.operator.noun, diagnostic_of(error)
            fault = Diagnostic("derivative-not-nested-like-wrt", what=what, cause=cause)
            raise MalformedResultError(fault) from None
        pairs = zip(leaves, map(is_float, trees.leaves(wrt)), strict=True)
        return [leaf for leaf, wanted in pairs if wanted]

    def _as_one_sparse(self, derivative: Any) -> Any:
        """SciPy's sparse matrices stay so. None for any other, or if a shape is wrong."""
        point, is_hessian = self._point, self.task.operator.order == 2
        blocks = [derivative] if is_hessian else self._leaves(derivative)
        if not all(map(_is_scipys, blocks)) or any(x.dtype.kind == "c" for x in point.variables):
            return None
        sizes = [x.size for x in point.variables]
        if is_hessian:
            shapes = [(sum(sizes), sum(sizes))]
        else:
            shapes = [(math.prod(point.output_shape), size) for size in sizes]
        if [block.shape for block in blocks] != shapes:
            return None
        sparse = sys.modules["scipy.sparse"]
        matrix = sparse.csr_array(sparse.hstack(blocks), copy=True)
        matrix.sum_duplicates()
        self.passes = Passes(nonzeros=matrix.nnz)
        return matrix

    def _jacobian(self, derivative: Any) -> list[NumpyArray]:
        output = self._point.output_shape
        rows = []
        for block, like in zip(self._like_wrt(derivative), self._point.variables, strict=True):
            shape = (*output, *like.shape)
            if block.shape not in (shape, (math.prod(output), like.size)):  # as a sparse one is
                raise MalformedResultError(
                    Diagnostic("jacobian-shape", shape=str(block.shape), expected=str(shape))
                )
            rows.append(block.reshape(math.prod(output), *like.shape))
        return rows

    def _hessian(self, derivative: Any) -> list[NumpyArray]:
        matrix, variables = self._host(derivative), self._point.variables
        size = sum(map(real_size, variables))
        if matrix.shape not in ((size, size), variables[0].shape * 2) or matrix.size != size**2:
            raise MalformedResultError(
                Diagnostic("hessian-shape", shape=str(matrix.shape), size=size)
            )
        return unflatten(matrix.reshape(size, size), variables)
