"""How the pattern of a sparse Jacobian or Hessian is found."""

import importlib
from typing import TYPE_CHECKING

from gradmark.backends.errors import UnsupportedError
from gradmark.backends.types import Arrays
from gradmark.problems.definition import Function
from gradmark.problems.inputs.values import NumpyArray
from gradmark.problems.types import Array

if TYPE_CHECKING:
    from gradmark.backends.sparsity.dependence import Dependence


class Sparsity:
    def __init__(self, module: str | None = None) -> None:
        """`module` has the framework's `follow`. It needs SciPy, so it is imported late."""
        self._module = module

    def follow_seed(
        self, sets: "Dependence", one_pass: Function, seed: Array, arrays: Arrays
    ) -> list[NumpyArray]:
        """The labels of what `one_pass(seed, *arrays)` returns, for all values of their floats."""
        if self._module is None:
            raise UnsupportedError("it cannot find a pattern: state one with @problem.sparsity")
        return list(importlib.import_module(self._module).follow(sets, one_pass, seed, arrays))
