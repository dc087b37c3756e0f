"""What a workload or a profile adds to a cell."""

import base64
import zlib
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from numpy.typing import NDArray

TRACE = "trace"  # the artifact of a profile: the bytes of a JSON file
PATTERN = "pattern"  # and of a sparse matrix: which of its blocks hold any entry
KERNEL = "kernel"  # and of a generated kernel: the bytes of its source
TRANSLATION = "translation"  # likewise

Number = int | float  # a whole one stays whole when it is read, as a `float` would not


@dataclass(frozen=True)
class Compilation:
    call: int  # from 1
    count: int  # as the framework counts them
    seconds: float
    cause: str


@dataclass(frozen=True)
class ProfileRow:
    """One operation on one line. The count and the total are for one call."""

    name: str
    phase: str | None
    line: str | None
    count: Number
    total_s: float
    min_s: float
    max_s: float
    fused: list[str] = field(default_factory=list)  # other lines that were compiled into it
    is_estimate: bool = False  # the call had too many operations to record


@dataclass(frozen=True)
class SavedRow:
    """What one line keeps for the backward pass."""

    line: str | None
    bytes: int
    arrays: int


@dataclass(frozen=True)
class DearLine:
    line: str
    amount: float  # seconds of one call, or bytes
    share: float
    is_estimate: bool = False  # a time that comes from the sizes of the operations


@dataclass(frozen=True)
class Excerpt:
    """Some lines of the user's code, around one that a result names."""

    file: str
    named: int
    line: int  # the first
    code: str


@dataclass(frozen=True)
class Rewrite:
    """A rule that fits one of the user's lines."""

    name: str
    text: str
    keeps_accuracy: bool
    line: str
    lines: list[str] = field(default_factory=list)  # all that it changes or makes needless
    is_a_guess: bool = False  # it fits well-written code too
    stays_finite: bool = False  # where the line may overflow or underflow


@dataclass(frozen=True)
class ChangedLines:
    """Whole lines, with their indentation. Without any `before`, the new ones go above `line`."""

    line: str  # the first, as the user's file numbers it
    before: str
    after: str


@dataclass(frozen=True)
class Work:
    """The operations of one name on one line, with a guess from their sizes at what they cost."""

    name: str
    line: str
    count: int
    seconds: float  # with their derivatives


@dataclass(frozen=True)
class LoopPart:
    """Operations of one line that can make each step of a loop dear."""

    role: str  # slice, write or factorisation
    line: str
    size: int  # the entries of the whole array, or the order of the matrix
    share: float  # of the loop's work


@dataclass(frozen=True)
class Loop:
    """One that runs step by step: a scan or a while loop, or a Python loop that is not compiled."""

    line: str
    is_compiled: bool
    steps: int | None  # in one call, unless only running it would tell
    operations: int  # in one step
    entries: int  # that one of them works on, on average
    lines: list[str]  # all that run in it
    has_state: bool = True  # a step needs the one before
    recomputes: bool = False  # its library takes the steps again for the backward pass
    scalars: int = 0  # that it carries, each as an array of its own
    parts: list[LoopPart] = field(default_factory=list)  # the dearest first


@dataclass(frozen=True)
class Special:
    """An operation that no compiler can see into."""

    role: str  # callback, solver, or gradient: one that PyTorch's tape takes inside the function
    name: str
    line: str


@dataclass
class CallForm:
    """What lines to paste need to know of a call, beyond the kinds of its arguments."""

    keywords: list[str] = field(default_factory=list)  # the arguments that go by name
    kinds: dict[str, str] = field(default_factory=dict)  # "equinox", "nnx" or "mixed", by argument
    global_names: list[str] = field(default_factory=list)  # of its file, which lines must not take
    # What takes each array that is differentiated out of the result, such as "[0]".
    outputs: list[str] = field(default_factory=lambda: [""])
    # Each variable's first entry and its end, in a vector of them all that sorts a dict's keys.
    sorted_order: list[list[int]] = field(default_factory=list)


@dataclass
class Graph:
    """A function's structure. The dicts of lines have "" for a line that is not known."""

    line: str | None = None  # of the function
    arguments: dict[str, str] = field(default_factory=dict)  # what each holds, in their order
    input_bytes: int = 0
    inputs: int = 0  # the entries of wrt
    outputs: int = 0
    density: float | None = None  # of a dense matrix, the share that is not zero
    checkpoints: dict[str, str] = field(default_factory=dict)  # what each value of that option hits
    rewrites: list[Rewrite] = field(default_factory=list)
    work: list[Work] = field(default_factory=list)  # the dearest first
    largest: dict[str, int] = field(default_factory=dict)  # the bytes of a line's largest array
    callees: dict[str, list[str]] = field(default_factory=dict)  # the lines that a line's calls run
    rolled_loops: list[Loop] = field(default_factory=list)
    specials: list[Special] = field(default_factory=list)
    call: CallForm = field(default_factory=CallForm)
    # Only on a backend that compiles
    operations: int = 0
    by_line: dict[str, int] = field(default_factory=dict)  # operations
    loops: dict[str, list[int]] = field(default_factory=dict)  # copies, and their operations
    captured: dict[str, int] = field(default_factory=dict)  # bytes
    breaks: dict[str, str] = field(default_factory=dict)  # causes


@dataclass(frozen=True)
class Artifact:
    element: str  # the dtype as NumPy spells it, with its byte order
    shape: list[int]
    data: str  # its bytes, through zlib and base64

    @classmethod
    def of(cls, array: "NDArray[Any]") -> Self:
        packed = base64.b64encode(zlib.compress(array.tobytes())).decode()
        return cls(array.dtype.str, list(array.shape), packed)

    def to_numpy(self) -> "NDArray[Any]":
        """Raises ValueError if it is damaged."""
        import numpy as np

        try:
            raw = zlib.decompress(base64.b64decode(self.data))
            return np.frombuffer(bytearray(raw), self.element).reshape(self.shape)
        except (zlib.error, TypeError) as error:
            raise ValueError(f"a stored array is damaged: {error}") from None
