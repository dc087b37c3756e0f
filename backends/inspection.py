"""What a framework can tell of a function's structure, and how it checkpoints a part of one."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gradmark.backends.tracing import Frames
from gradmark.backends.types import Arrays, Objective

Stack = tuple[tuple[str, int, int], ...]  # files, lines and instructions, innermost first


@dataclass(frozen=True)
class Held:
    """Memory that some operation keeps or uses."""

    frames: Frames
    size: int
    arrays: int = 1


class Inspector:
    """Of one function at some arguments. This one sees nothing, as is right for a plug-in."""

    scan_homes: tuple[Any, ...] = ()  # the framework's modules that offer its `scan`
    keeping_products = (
        ""  # the argument that has its checkpoint keep matrix products, if it has one
    )

    def __init__(self, f: Objective, variables: Arrays, constants: Arrays) -> None:
        self.f, self.variables, self.constants = f, variables, constants

    def run(self) -> None:
        """All of the function's Python code, leaving nothing cached."""
        self.f(self.variables, self.constants)

    def operations(self) -> Iterator[Stack]:
        """Where each operation that a compiler would be given comes from."""
        return iter(())

    def saved(self) -> Iterator[Held]:
        """What reverse mode keeps for the backward pass, apart from the inputs."""
        return iter(())

    def captured(self) -> Iterator[Held]:
        """The arrays that become part of the compiled code."""
        return iter(())

    def graph_breaks(self) -> Iterator[tuple[Frames, str]]:
        """Of the compilations so far, with their causes."""
        return iter(())

    def is_module(self, value: Any) -> bool:
        return False

    def checkpointing(self, owner: Any, keeps_products: bool) -> tuple[str, str] | None:
        """A module to import, and an expression that checkpoints the function `plain`.

        `owner` is its class, if it is a method. The user is shown the very code that is measured.
        """
        return None
