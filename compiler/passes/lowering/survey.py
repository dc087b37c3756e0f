"""What is decided about the tensors before any is lowered: what to write out, and what to hold."""

import math
from collections import Counter
from collections.abc import Collection, Sequence

from gradmark.compiler.arrays.node import Tensor, closed_steps
from gradmark.compiler.arrays.operations import OPERATIONS, REDUCTIONS
from gradmark.compiler.arrays.sizes import Shape, Size, Symbol, size_of, traced
from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.expressions import graph
from gradmark.compiler.expressions.graph import Node

MAX_UNROLLED = 4  # an axis so short is written out, unless that makes too many instructions
MAX_UNROLLED_INSTRUCTIONS = 12_000
INSTRUCTIONS_PER_VECTOR = 4
LARGE_BUFFER = 1 << 20  # numbers; a larger one must be in proportion to an input
MAX_DEPTH = 40  # operations that are lowered in one recursion
TABLE_COST = 8  # of an entry's way through a table and back, in additions
MAX_COST = 1000
EXPECTED_WHILE_STEPS = 20
MAX_JOINED_PARTS = 6  # of a concatenation that is a choice among its parts
MAX_JOINED_LENGTH = 256
MAX_JOINED_ROW = 8
MIN_SQUARE = 32  # rows of a matrix that is too large to be read against its order
_COMPUTED = frozenset([*OPERATIONS, *REDUCTIONS, "update_slice", "scatter_set"])
_PASSED_ON = frozenset(["view", "reshape", "concatenate", "entered", "vmap", "gather", "required"])


class Survey:
    def __init__(self, outputs: Sequence[Tensor], shapes: Sequence[Shape]) -> None:
        """Those are the shapes of the arguments."""
        self.tensors, self.arguments = in_order(outputs), len(shapes)
        self.max_buffer = max(LARGE_BUFFER, 16 * max(map(size_of, shapes), default=0))
        self._most_lengths = max([1, *map(_lengths_in, shapes)])
        self.steps: dict[Tensor, tuple[Size, int]] = {}  # how many to expect, and a number for each
        for x in self.tensors:
            if x.op in ("scan", "while", "cond"):
                for step in closed_steps(x):
                    self.steps.setdefault(step, (_expected_steps(x), len(self.steps)))
        self._users = Counter([*outputs, *(each for x in self.tensors for each in x.args)])
        self._reads_a_matrix = _reading_matrices(self.tensors)
        self._costs: dict[Tensor, float] = {}
        self.deferred = self._deferred()
        self._instructions_in_loops = sum(
            _instructions(x) for x in self.tensors if _is_in_a_loop(x)
        )
        self._other_instructions = (
            sum(map(_instructions, self.tensors)) - self._instructions_in_loops
        )

    def max_unrolled(self, x: Tensor) -> int:
        beside = self._instructions_in_loops if _is_in_a_loop(x) else self._other_instructions
        is_short = beside <= MAX_UNROLLED_INSTRUCTIONS
        return MAX_UNROLLED if is_short else 1

    def is_used_once(self, x: Tensor) -> bool:
        return self._users[x] == 1

    def can_hold(self, x: Tensor) -> bool:
        """All pairs are never held, since a kernel may meet far more rows than these."""
        if any(it.op == "row" for it in x.open_steps):
            return False
        return size_of(x.shape) <= self.max_buffer and _lengths_in(x.shape) <= self._most_lengths

    def is_joined_in_memory(self, x: Tensor) -> bool:
        length = x.shape[x.detail[0]]
        is_long = isinstance(length, Symbol) or length > MAX_JOINED_LENGTH
        has_many_parts = len(x.args) > MAX_JOINED_PARTS
        # Along a row that runs in vectors, a choice among the parts would need gathers.
        is_along_rows = x.detail[0] == x.ndim - 1 and traced(length) > MAX_JOINED_ROW
        is_along_rows &= _is_in_a_loop(x) or not _lengths_in(x.shape)
        return len(x.args) > 1 and (is_long or has_many_parts or is_along_rows) and self.can_hold(x)

    def is_down_the_columns(self, reduction: Tensor) -> bool:
        """Whether it runs down the columns of a large square matrix that lies in memory."""
        [source], last = reduction.args, reduction.args[0].ndim - 1
        if source not in self._reads_a_matrix or last in reduction.detail:
            return False
        is_square = any(source.shape[axis] == source.shape[last] for axis in reduction.detail)
        return is_square and traced(source.shape[last]) >= MIN_SQUARE and self.can_hold(reduction)

    def evaluations(self, x: Tensor, indices: Sequence[Node]) -> int:
        """How often an entry at these indices is computed, for each time that x itself changes."""
        own = {self.steps[it] for it in x.open_steps if it.op == "step"}
        steps = {step for it in indices for step in it.scope if step.detail not in own}
        return graph.size_of(graph.free_in(indices)) * graph.size_of(steps)

    def is_worth_a_table(self, x: Tensor, entries: Collection[Node]) -> bool:
        size = size_of(x.shape)
        spare = sum(self.evaluations(x, it.args) for it in entries) - size
        return spare * self._costs[x] > TABLE_COST * size and self.can_hold(x)

    def _deferred(self) -> dict[Tensor, None]:
        """Those that may be worth a table, and enough others to keep the recursion shallow."""
        uses = Counter[Tensor]()
        for x in self.tensors:
            for each in dict.fromkeys(x.args):
                uses[each] += 1 if x.op in OPERATIONS else 2
        depths, deferred = dict[Tensor, int](), dict[Tensor, None]()
        for x in self.tensors:
            self._costs[x] = self._cost_of(x)
            depths[x] = 1 + max((depths[each] for each in x.args), default=0)
            is_dear = x.op in _COMPUTED and x.kind == "float" and self._costs[x] >= TABLE_COST / 2
            is_long = any(not isinstance(n, int) or n > MAX_UNROLLED for n in x.shape)
            is_deep = depths[x] >= MAX_DEPTH and x.op not in ("scan", "while", "cond")
            if is_deep or (is_dear and is_long and uses[x] > 1):
                deferred[x], depths[x] = None, 0
        return deferred

    def _cost_of(self, x: Tensor) -> float:
        """Of one entry, with all that it is made of, in additions."""
        if x.op not in _COMPUTED and x.op not in _PASSED_ON:
            return 0
        own = OPERATIONS[x.op].cost if x.op in OPERATIONS else int(x.op == "gather")
        size, total = max(1, size_of(x.shape)), float(own)
        for each in dict.fromkeys(x.args):
            share = size_of(each.shape) / size
            total += self._costs[each] * (share if x.op in REDUCTIONS else min(1, share))
            total += share if x.op in REDUCTIONS else 0
        return min(total, MAX_COST)


def _reading_matrices(ordered: Sequence[Tensor]) -> set[Tensor]:
    """The arrays of several axes, and what is made of one of them entry by entry."""
    found = set[Tensor]()
    for x in (each for each in ordered if each.ndim > 1):
        if x.op in OPERATIONS or x.op in ("view", "reshape"):
            is_reader = any(it in found and size_of(it.shape) >= size_of(x.shape) for it in x.args)
        else:
            is_reader = x.op not in _COMPUTED and x.op not in _PASSED_ON
        if is_reader:
            found.add(x)
    return found


def _lengths_in(shape: Shape) -> int:
    return sum(isinstance(length, Symbol) for length in shape)


def _expected_steps(loop: Tensor) -> Size:
    if loop.op == "scan":
        length: Size = loop.detail[0]
        return length
    return EXPECTED_WHILE_STEPS if loop.op == "while" else 1


def _is_in_a_loop(x: Tensor) -> bool:
    return any(each.op == "step" for each in x.open_steps)


def _instructions(x: Tensor) -> int:
    """Roughly, if its short axes are written out."""
    if x.op not in OPERATIONS and x.op not in REDUCTIONS:
        return 0
    shape = x.args[0].shape
    short = [n for n in shape if isinstance(n, int) and n <= MAX_UNROLLED]
    return math.prod(short) * (1 if len(short) == len(shape) else INSTRUCTIONS_PER_VECTOR)
