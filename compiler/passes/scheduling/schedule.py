"""A schedule: the order in which nodes are computed, and where they are kept."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from gradmark.compiler.expressions import control, graph
from gradmark.compiler.expressions.graph import Node
from gradmark.compiler.expressions.loop_order import Nest

# How a reduction adds up: in a register, in lanes that are collapsed after its loop, or in place.
Accumulator = Literal["register", "lanes", "memory"]


@dataclass(frozen=True, eq=False)
class Storage:
    """Holds a node for all the values of `axes`, inside the loops `outer`."""

    node: Node
    outer: Nest = ()
    axes: Nest = ()
    accumulator: Accumulator | None = None


@dataclass(frozen=True, eq=False)
class Task:
    """Evaluates `source` throughout `nest`, and assigns or adds it to the storage."""

    storage: Storage
    source: Node  # the storage's own node, a reduction's argument, or a table's write
    nest: Nest

    @property
    def moves_rows(self) -> bool:
        """Whether it loads along its source's last axis all at once."""
        return not self.source.free <= {*self.nest}

    @property
    def ordered_loop(self) -> Node | None:
        """The scan or while loop that does it."""
        return self.source.args[0] if self.source.op in ("each_step", "final") else None

    @property
    def operands(self) -> Sequence[Node]:
        """What must be evaluated for it."""
        source, target = self.source, self.storage.node
        if source.op in graph.ARRAYS:
            return source.args
        if target.op == "history":
            return source, target.args[0]
        return source.args[:-1] if self.moves_rows else [source]


@dataclass(frozen=True)
class Ready:
    storage: Storage


@dataclass
class AxisLoop:
    axis: Node
    tasks: list[Task]
    invariants: list[Node] = field(default_factory=list)  # computed just before it
    body: list["Action"] = field(default_factory=list)

    @property
    def work(self) -> int:
        return max(graph.size_of(task.nest) for task in self.tasks)


@dataclass
class OrderedLoop:
    loop: control.Loop
    tasks: list[Task]
    head: list["Action"] = field(default_factory=list)  # for a while loop's test
    body: list["Action"] = field(default_factory=list)
    updates: list["Action"] = field(default_factory=list)  # of states that change in place


# A storage is declared, filled, and then ready.
Action = Storage | Task | AxisLoop | OrderedLoop | Ready


def ready_among(actions: Iterable[Action]) -> set[Node]:
    return {each.storage.node for each in actions if isinstance(each, Ready)}
