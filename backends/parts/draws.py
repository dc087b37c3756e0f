"""Random state: how draws from a global generator are noticed, and held fixed for the check."""

from collections.abc import Hashable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from gradmark.backends.types import Call
from gradmark.problems.generators import plain_states, seed_globals


class Draws:
    """This one is for a framework that has no global generator of its own."""

    are_replaced_by_compiler = False  # compiled code draws from a generator of the compiler's

    def are_made_in(self, call: Call) -> bool:
        """Make the call, and tell whether it drew from a generator of the framework's."""
        call()
        return False

    def holding(self) -> AbstractContextManager[Any]:
        """Within it, a generator's draws do not depend on the dtype."""
        return nullcontext()

    def restart(self, seed: int = 0) -> None:
        seed_globals(seed)

    def since_restart(self) -> Hashable:
        """It is equal after two calls that drew the same held numbers."""
        return plain_states()

    def in_compiled_code(self) -> "Draws | None":
        """The part for an adapter that `compiles_around_draws`, if the compiler can do so."""
        return None
