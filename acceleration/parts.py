"""What a kernel has in it, for the report."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gradmark.compiler.arrays.lines import Line
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.walking import in_order

MAX_FILES = 3
_NOUNS = {
    **dict.fromkeys(["scan", "while"], "loop"),
    **dict.fromkeys(["scatter_add", "scatter_max"], "scatter"),
    **dict.fromkeys(["cholesky", "lu"], "factorisation"),
    "gather": "gather",
}


@dataclass(frozen=True)
class Part:
    what: str  # such as "2 loops, 1 gather"
    lines: Sequence[Line] = ()
    has_float32: bool = False  # whose round-off the check must then allow

    def __str__(self) -> str:
        spans = []
        for file in dict.fromkeys(file for file, _ in self.lines):
            numbers = [number for other, number in self.lines if other == file]
            first, last = min(numbers), max(numbers)
            span = f"{first}-{last}" if last > first else str(first)
            spans.append(f"{Path(file).name}:{span}")
        return f"{self.what} ({', '.join(spans[:MAX_FILES])})" if spans else self.what


def part_of(outputs: Sequence[Tensor]) -> Part:
    """Of a trace."""
    tensors = in_order(outputs)
    counts = Counter(_NOUNS[x.op] for x in tensors if x.op in _NOUNS and not _reads_a_step(x))
    named = [f"{count} {noun}s" if count > 1 else f"1 {noun}" for noun, count in counts.items()]
    what = f"arithmetic with {', '.join(sorted(named))}" if named else "arithmetic"
    lines = tuple(dict.fromkeys(x.line for x in tensors if x.line))
    return Part(what, lines, any(x.dtype == np.float32 for x in tensors))


def _reads_a_step(x: Tensor) -> bool:
    """A loop reads its own row by a gather, which the user never wrote."""
    return x.op == "gather" and all(index.open_steps and not index.shape for index in x.args[1:])
