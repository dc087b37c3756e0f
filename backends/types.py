"""Names for what passes between the operators and an adapter."""

from collections.abc import Callable
from typing import Any

from gradmark.problems.types import Array

Arrays = tuple[Array, ...]
Objective = Callable[[Arrays, Arrays], Any]  # of the variables and the other arrays
Call = Callable[[], Any]
PullBack = Callable[[Any], Arrays]
# Given the variables, the other arrays and any seeds, prepares off the clock the call to time.
Binder = Callable[..., Call]
