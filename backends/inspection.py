"""A function's structure, from its array program, and how a framework checkpoints a part of it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gradmark.backends.parts.reader import Reader
from gradmark.backends.tracing import Frames
from gradmark.backends.types import Arrays, Objective
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.reading import Origin, Reading, Stack


@dataclass(frozen=True)
class Held:
    """Memory that some operation keeps or uses."""

    frames: Frames
    size: int
    arrays: int = 1


class Inspector:
    """Of one function at some arguments. It sees nothing of a framework that has no front end."""

    scan_homes: tuple[Any, ...] = ()  # the framework's modules that offer its `scan`
    keeping_products = ""  # the argument that has its checkpoint keep matrix products, if any
    compiles_in_captured_arrays = False

    def __init__(self, reader: Reader, f: Objective, variables: Arrays, constants: Arrays) -> None:
        self._reader, self.f, self.variables, self.constants = reader, f, variables, constants

    def call(self, variables: Arrays, constants: Arrays) -> Any:
        """The function, as the forward pass of reverse mode runs it."""
        return self.f(variables, constants)

    def run(self) -> None:
        """All of the function's Python code, leaving nothing cached."""
        self.call(self.variables, self.constants)

    def read(self, f: Callable[[Arrays, Arrays], Any]) -> Reading:
        """Of any function of its variables and constants."""
        count, arrays = len(self.variables), [*self.variables, *self.constants]
        return self._reader.read(lambda *x: f(x[:count], x[count:]), arrays) or Reading()

    @cached_property
    def reading(self) -> Reading:
        """The function's array program."""
        return self.read(self.call)

    def operations(self) -> Iterator[Stack]:
        """Where each operation that a compiler would be given comes from."""
        return (it.stack for it in self.reading.origins if it.stack and not it.is_repeat)

    def captured(self) -> Iterator[Held]:
        """The arrays that become part of the compiled code, each where it is first used."""
        if not self.compiles_in_captured_arrays:
            return
        seen: set[Tensor] = set()
        for origin in self.reading.origins:
            for x in origin.operands:
                if x.op == "captured" and x not in seen:
                    seen.add(x)
                    yield Held(origin.frames, x.array.nbytes)

    def saved(self) -> Iterator[Held]:
        """What reverse mode keeps for the backward pass, apart from the inputs."""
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


def computed_outputs(reading: Reading) -> Iterator[Held]:
    """Each where it is made. A call of the user's is looked into, and a loop or a branch is not."""
    makers: dict[Tensor, Origin] = {}
    for origin in reading.origins:
        if not origin.is_users_call:
            for x in origin.results:
                makers.setdefault(x, origin)
    for x in dict.fromkeys(reading.outputs):
        if x in makers and x.op not in ("argument", "captured"):
            rows = x.shape[0] if makers[x].name == "scan" and x.op != "final" and x.ndim else 1
            yield Held(makers[x].frames, x.size * x.dtype.itemsize, rows)
