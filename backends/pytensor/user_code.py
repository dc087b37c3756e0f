"""Code in PyTensor's own style, and a workload's code between its calls."""

from functools import wraps
from typing import Any, final

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable, graph_inputs
from pytensor.tensor.sharedvar import TensorSharedVariable

from gradmark.backends.numpy import xp as numpy_xp
from gradmark.backends.parts.user_code import UserCode
from gradmark.backends.pytensor.array import Traced, asarray, variable_of
from gradmark.backends.pytensor.subgraph import replaced
from gradmark.backends.settings import Settings
from gradmark.problems.definition import Function
from gradmark.problems.inputs import trees
from gradmark.problems.types import Namespace


@final
class PytensorUserCode(UserCode):
    def __init__(self, settings: Settings) -> None:
        self._dtype = settings.dtype
        # It is a reference only for code of its own.
        self._is_native = settings.reference or settings.using == "pytensor"

    def under_options(self, function: Function) -> Function:
        """Code with `using="pytensor"` takes and returns PyTensor's own variables."""
        if not self._is_native:
            return function

        @wraps(function)
        def on_variables(*args: Any, **kwargs: Any) -> Any:
            args, kwargs = trees.map_leaves(_as_variable, (args, kwargs))
            return trees.map_leaves(_as_traced, function(*args, **kwargs))

        return on_variables

    def job_xp(self, xp: Namespace) -> Namespace:
        return numpy_xp.make(self._dtype)


def _as_variable(leaf: Any) -> Any:
    return variable_of(leaf) if isinstance(leaf, Traced | np.ndarray) else leaf


def _as_traced(leaf: Any) -> Any:
    """A shared variable becomes a constant, like any other array that a function captures."""
    if not isinstance(leaf, Variable):
        return leaf
    shared = (each for each in graph_inputs([leaf]) if isinstance(each, TensorSharedVariable))
    [frozen] = replaced([leaf], {each: pt.constant(each.get_value()) for each in shared})
    return asarray(frozen)
