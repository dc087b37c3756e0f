"""What a worker can be asked. `responder.py` answers.

The driver imports this, so it needs no NumPy.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gradmark.backends.settings import Settings
from gradmark.checking.summaries import CallSummary, Suspects
from gradmark.checking.tolerances import Tolerances
from gradmark.checking.verdict import Verdict
from gradmark.diagnostics import Diagnostic
from gradmark.problems.description import Description
from gradmark.protocol import Request
from gradmark.results.record.cell import Identity
from gradmark.worker.replies import (
    Evaluation,
    FirstCall,
    InputFacts,
    JobOutputs,
    JobTiming,
    Libraries,
    PeakMemory,
    Profile,
    Reading,
    Sample,
)

Timed = Literal["cell", "function"]  # the cell's own call, or its function alone for "÷ func"
DERIVED = "derived rule"  # the variant that a file from `bench derive` is measured as


def point_path(folder: Path, number: int) -> Path:
    """Where a reference leaves a set of inputs. The timed ones are number 0."""
    return folder / f"point-{number}"


# To any worker


@dataclass(frozen=True)
class StartFramework(Request[float]):
    """Import it and pay its one-off costs. The reply is the seconds that took."""

    settings: Settings
    stage = Diagnostic("stage-start")


class ListSourceFiles(Request[list[str]]):
    """The user's files that it has imported."""


# To a helper worker, which times no cell


@dataclass(frozen=True)
class DescribeProblems(Request[list[Description]]):
    source: str


@dataclass(frozen=True)
class ListLibraries(Request[Libraries]):
    """Those that its interpreter has, of the usual ones and of `others`."""

    others: tuple[str, ...] = ()


@dataclass(frozen=True)
class MeasureRates(Request[dict[str, float]]):
    working_bytes: float


@dataclass(frozen=True)
class FindOwnDtype(Request[str]):
    """The dtype in which a problem makes its inputs."""

    problem: Description
    identity: Identity
    seed: int
    path: Path  # where the inputs are left if they were slow to make
    stage = Diagnostic("stage-inputs")


@dataclass(frozen=True)
class WriteRule(Request[str]):
    """The reply says which lengths are compiled in, if any are."""

    problem: Description
    identity: Identity
    seed: int
    target: str
    path: Path
    stage = Diagnostic("stage-generating")


# To the worker of a reference


@dataclass(frozen=True)
class ReferenceSpec:
    problem: Description
    identity: Identity
    seed: int
    folder: Path  # for its points and the cells' results
    inputs_path: Path  # where the inputs are kept, for the run's other references
    surrogates: Sequence[str] = ()  # by name, beside the problem's own
    stable_form: str | None = None  # rules whose lines stand in for a function that is not finite


@dataclass(frozen=True)
class OpenReference(Request[None]):
    spec: ReferenceSpec
    stage = Diagnostic("stage-loading")


class MakeInputs(Request[InputFacts]):
    stage = Diagnostic("stage-inputs")


@dataclass(frozen=True)
class Evaluate(Request[Evaluation]):
    max_result_bytes: int
    to_check: bool  # otherwise only the value's shape is wanted
    stage = Diagnostic("stage-own-function")


@dataclass(frozen=True)
class MakePoint(Request[bool]):
    number: int
    stage = Diagnostic("stage-other-inputs")


@dataclass(frozen=True)
class Judge(Request[Verdict]):
    point: int
    result: Path
    variant: str
    tolerances: Tolerances
    stage = Diagnostic("stage-differences")


# To the worker of a cell that is one call


@dataclass(frozen=True)
class ImportLibraries(Request[bool]):
    """Those that loading the problem needs. The reply is whether that compiled anything."""

    problem: Description
    stage = Diagnostic("stage-loading")


@dataclass(frozen=True)
class OpenCall(Request[None]):
    problem: Description
    identity: Identity
    seed: int
    folder: Path  # the reference's
    stage = Diagnostic("stage-loading")


class ReadProgram(Request[Reading]):
    """It compiles nothing, and leaves a first call that comes after it as cold as it was."""

    stage = Diagnostic("stage-reading")


@dataclass(frozen=True)
class MakeFirstCall(Request[FirstCall]):
    max_call_s: float  # if all the passes take longer, later calls make only some of them
    stage = Diagnostic("stage-first-call")


@dataclass(frozen=True)
class CallAt(Request[CallSummary]):
    timed: Timed
    point: int
    judged: frozenset[str]  # the digests of results that need not be saved
    stage = Diagnostic("stage-check")


class ListPatches(Request[dict[str, Diagnostic]]):
    """gradmark's changes to the framework that its calls have needed."""


@dataclass(frozen=True)
class FindSuspects(Request[Suspects]):
    not_finite: bool


@dataclass(frozen=True)
class AddFunction(Request[None]):
    variant: str


@dataclass(frozen=True)
class WarmUp(Request[float]):
    """The reply is about how long a call takes."""

    timed: Timed
    seconds: float
    stage = Diagnostic("stage-warm-up")


@dataclass(frozen=True)
class AlternateIfNeeded(Request[bool]):
    """If it is far quicker at inputs that it has just seen, it gets new ones from now on."""

    timed: Timed
    repeat_s: float  # about how long a call takes at inputs that it has just seen
    stage = Diagnostic("stage-warm-up")


@dataclass(frozen=True)
class TakeSample(Request[Sample]):
    timed: Timed
    call_s: float
    turn_s: float
    stage = Diagnostic("stage-timing")


@dataclass(frozen=True)
class MeasureMemory(Request[PeakMemory]):
    calls: int
    stage = Diagnostic("stage-memory")


@dataclass(frozen=True)
class TakeProfile(Request[Profile]):
    max_seconds: float = math.inf  # it estimates what it has no time to record
    stage = Diagnostic("stage-profile")


# To the worker of one job of a workload


@dataclass(frozen=True)
class OpenWorkload(Request[None]):
    problem: Description
    identity: Identity
    inputs_path: Path
    modules_as_dicts: bool
    stage = Diagnostic("stage-loading")


class RunJob(Request[JobTiming]):
    stage = Diagnostic("stage-job")


class GetJobOutputs(Request[JobOutputs]):
    stage = Diagnostic("stage-scoring")


@dataclass(frozen=True)
class SaveLastCall(Request[None]):
    """Its inputs become the timed point of the reference whose folder this is."""

    folder: Path


class WatchJobLoops(Request[list[Diagnostic]]):
    stage = Diagnostic("stage-loops")


class MeasureJobMemory(Request[PeakMemory]):
    stage = Diagnostic("stage-memory")
