"""What a training step needs, since it may change its inputs, or use their memory up."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gradmark.backends.types import Arrays
from gradmark.problems.definition import Function, Inputs
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.to_numpy import without_networks
from gradmark.problems.inputs.values import InputValues
from gradmark.problems.types import Array

UNLISTED = "the optimiser's parameter"  # begins the path of one that is in no input


def by_path(inputs: Inputs) -> dict[str, Any]:
    plain = without_networks(inputs)
    return {path: leaf for name in plain for path, leaf in trees.with_paths(name, plain[name])}


@dataclass(frozen=True)
class StepInputs:
    """The ways to make a step's inputs on a backend."""

    point: InputValues
    dtype: str
    make_own: Callable[[], Inputs] | None  # the problem's very objects, if the step takes those
    make_new: Callable[[], Inputs]  # of the point's arrays
    put: Callable[[Any, str | None], Array]  # one of the point's arrays, in some dtype


class LiveState(ABC):
    """The objects that every call of a step shares, and changes."""

    inputs: Inputs
    is_settled = False

    @abstractmethod
    def settle(self) -> None:
        """After the first step, which may have made more state."""

    @abstractmethod
    def restore(self) -> None:
        """Put back the contents that every call starts from."""

    @abstractmethod
    def arrays(self) -> dict[str, Any]:
        """By path."""


class Steps:
    def __init__(self, compile_plainly: Callable[[Function], Function]) -> None:
        self._compile_plainly = compile_plainly

    def compile(self, step: Function) -> Function:
        """`step` takes the variables and the other arrays."""
        return self._compile_plainly(step)

    def live_state(self, inputs: StepInputs) -> LiveState | None:
        """For a framework whose steps change objects that cannot be made anew for each call."""
        return None

    def donatable(self, array: Array) -> Array:
        """The array, or a copy of it, whose memory a call may take over."""
        return array

    def keep(self, arrays: Arrays) -> object:
        """While what this returns is alive, no call can take over the arrays' memory."""
        return None

    def is_used_up(self, leaf: Any) -> bool:
        return False

    def unspent(self, tree: trees.Tree) -> trees.Tree:
        """What can still be waited for, of a step's inputs."""
        return tree
