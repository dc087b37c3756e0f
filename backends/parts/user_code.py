"""What a user's function needs of a framework in order to run as its author meant it to."""

from typing import Any

from gradmark.backends.types import Call
from gradmark.problems.definition import Function
from gradmark.problems.types import Array, Namespace


class UserCode:
    def takes_as_array(self, leaf: Any) -> bool:
        """Whether an input that NumPy cannot hold is an array here, and so no static value."""
        return False

    def track(self, array: Array) -> Array:
        """For a framework that must be told which arrays a function will differentiate for."""
        return array

    def under_options(self, function: Function) -> Function:
        """The function, as the cell's options have it run."""
        return function

    def job_xp(self, xp: Namespace) -> Namespace:
        """For a workload's own code, which computes between its calls. `xp` is the adapter's."""
        return xp

    def adopt_constants(self) -> None:
        """After the user's file is loaded: bring the arrays that it made to the cell's dtype."""
        return

    def recover_from(self, error: Exception, is_native: bool) -> bool:
        """Whether it has changed something so that the first call, which raised, may now work."""
        return False

    def call_without_renormalising(self, call: Call) -> bool:
        """Whether the call would otherwise have shortened an embedding's rows in place."""
        return False
