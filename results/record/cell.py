"""A cell: what was measured, and what came of it."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from gradmark.diagnostics import Diagnostic, Surface
from gradmark.results.record.details import (
    Artifact,
    ChangedLines,
    Compilation,
    Graph,
    Number,
    ProfileRow,
    SavedRow,
)

Status = Literal[
    "ok", "estimated", "wrong", "unsupported", "unavailable", "timeout", "oom", "crashed", "error"
]
CheckLevel = Literal["full", "partial", "none"]
MEASURED: tuple[Status, ...] = ("ok", "estimated")
SKIPPED: tuple[Status, ...] = ("unsupported", "unavailable")
FAULTY: tuple[Status, ...] = ("wrong", "error", "crashed")
COARSE_METER = "rss (coarse)"
BUSY_CODES = ("machine-busy", "not-pinned", "starved")
_CANONICAL = json.JSONEncoder(sort_keys=True)


def canonical(value: Any) -> str:
    """Text that is equal where the JSON values are, for use as a key."""
    return _CANONICAL.encode(value)


@dataclass(frozen=True)
class Identity:
    problem: str
    variant: str
    params: Mapping[str, Any]
    op: str
    backend: str
    options: Mapping[str, Any]
    dtype: str
    threads: int
    device: str

    @property
    def key(self) -> str:
        return canonical(vars(self))

    def __hash__(self) -> int:
        return hash(self.key)


@dataclass(slots=True)
class Cell:
    """None stands for what could not be measured. The manual explains each field."""

    identity: Identity
    family: str
    mode: str
    choices: list[str] = field(default_factory=list)
    status: Status = "ok"
    reason: str | None = None
    notes: list[str] = field(default_factory=list)
    diagnostics: list[Diagnostic] = field(default_factory=list)  # of the reason, then of each note

    translated_from: str | None = None  # the other framework that its function is written for
    race: int | None = None
    side: str | None = None
    host: str | None = None
    environment: str | None = None
    likeness: str | None = None  # equal for hosts with the same hardware, libraries and settings
    inputs_digest: str | None = None

    value: float | None = None
    derivative_norm: float | None = None
    rel_error: float | None = None
    check: CheckLevel | None = None  # None in older records
    patches: list[str] = field(default_factory=list)  # gradmark's, which its result depended on

    time_s: float | None = None
    time_ci_s: list[float] | None = None
    samples: list[list[float]] = field(default_factory=list)
    sample_means: list[list[float]] = field(default_factory=list)
    sample_rounds: list[list[int]] = field(default_factory=list)
    uneven: bool = False  # some calls do far more work than others, so the time is their mean
    value_time_s: float | None = None
    cpu_share: float | None = None
    page_faults: Number | None = None

    startup_s: float | None = None
    compile_s: float | None = None
    compiles: int | None = None
    peak_bytes: int | None = None
    memory_method: str | None = None
    roofline: dict[str, Number] | None = None  # the least flops and bytes, and the machine's rates

    chunk: int | None = None  # the passes or examples taken together, if they are not all
    nonzeros: int | None = None
    colours: int | None = None

    outputs: dict[str, Number] | None = None
    calls: int | None = None
    compilations: list[Compilation] = field(default_factory=list)
    timeline: list[list[Number]] = field(default_factory=list)
    profile: list[ProfileRow] = field(default_factory=list)
    saved: list[SavedRow] = field(default_factory=list)
    graph: Graph | None = None
    checkpoint_code: str | None = None  # what --option checkpoint did, as lines of Python
    changed_lines: list[ChangedLines] = field(default_factory=list)  # by --option rewrite
    arrays: dict[str, Artifact] = field(default_factory=dict, repr=False)  # lines of their own

    @property
    def cause(self) -> Diagnostic | None:
        """What `reason` says, as data."""
        return self.diagnostics[0] if self.reason and self.diagnostics else None

    @property
    def remarks(self) -> list[Diagnostic]:
        """What `notes` say, as data."""
        return self.diagnostics[1:] if self.reason else self.diagnostics

    def notes_other_than(self, *codes: str) -> list[str]:
        worded = zip(self.remarks, self.notes, strict=False)
        left_out = {note for remark, note in worded if remark.code in codes}
        return [note for note in self.notes if note not in left_out]

    def find(self, *codes: str) -> Diagnostic | None:
        """The first of its diagnostics, or of their parts, that has one of these codes."""
        return next(filter(None, (each.find(*codes) for each in self.diagnostics)), None)

    def explained(
        self, cause: Diagnostic | None, remarks: Iterable[Diagnostic], surface: Surface
    ) -> Self:
        """With these diagnostics, and with their words as its reason and its notes."""
        remarks = list(dict.fromkeys(remarks))
        return replace(
            self,
            reason=cause.words(surface) if cause else None,
            notes=[each.words(surface) for each in remarks],
            diagnostics=[cause, *remarks] if cause else remarks,
        )

    @property
    def is_workload(self) -> bool:
        """Whether its time is that of a whole workload, and not of one call."""
        return self.identity.op == "workload"

    @property
    def is_unchecked(self) -> bool:
        """Whether it was measured without any check of its result."""
        return self.status in MEASURED and self.check == "none"

    @property
    def was_busy(self) -> bool:
        """Whether the machine was, while it was timed."""
        return self.find(*BUSY_CODES) is not None

    @property
    def roofline_share(self) -> float | None:
        """The least time that the machine allows, as a share of the cell's."""
        roofline = self.roofline or {}
        rates = {work: roofline.get(f"{work}_per_s") for work in ("flops", "bytes")}
        times = [roofline.get(work, 0.0) / rate for work, rate in rates.items() if rate]
        return max(times) / self.time_s if times and self.time_s else None

    @property
    def defining_params(self) -> dict[str, Any]:
        """The parameters that change what is computed, and not only how."""
        return {k: v for k, v in self.identity.params.items() if k not in self.choices}

    @property
    def group(self) -> str:
        """Equal for the cells that are ranked against each other."""
        it = self.identity
        return canonical(
            [it.problem, self.defining_params, it.op, it.dtype, it.threads, it.device, self.side]
        )

    @property
    def cost_ratio(self) -> float | None:
        """Derivative ÷ function."""
        return self.time_s / self.value_time_s if self.time_s and self.value_time_s else None


def groups(cells: Iterable[Cell]) -> list[list[Cell]]:
    found: dict[str, list[Cell]] = {}
    for cell in cells:
        found.setdefault(cell.group, []).append(cell)
    return list(found.values())
