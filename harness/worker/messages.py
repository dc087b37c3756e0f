"""What a worker can be asked, and its replies. The driver imports this, so it needs no NumPy."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from gradmark.backends.settings import Settings
from gradmark.checking.policy import CheckResult
from gradmark.problems.description import Description
from gradmark.protocol import Request
from gradmark.results.record.cell import Identity
from gradmark.results.record.details import Artifact, Compilation, ProfileRow

if TYPE_CHECKING:
    from gradmark.worker.server import Worker

Timed = Literal["cell", "function"]  # the cell's own call, or its function alone for "÷ func"


# Replies


@dataclass(frozen=True)
class Libraries:
    interpreter: str
    versions: dict[str, str]
    blas: str | None


@dataclass(frozen=True)
class ReferenceFacts:
    digest: str
    notes: list[str]
    cost: dict[str, float] | None  # the least flops and bytes, if the problem states them


@dataclass(frozen=True)
class FirstCall:
    seconds: float
    import_s: float  # not part of `seconds`
    compiles: int
    time_share: float  # of the whole derivative's time, which the first call took
    passes_share: float  # of the whole derivative's passes, which each later call makes
    why_estimated: str | None  # if that is not all of them
    notes: list[str]

    @property
    def later_time_share(self) -> float:
        return 1.0 if self.passes_share == 1 else self.time_share


@dataclass(frozen=True)
class Sample:
    """One turn of one callable. Times and faults are for one call."""

    seconds: float  # in the quickest batch
    mean: float
    cpu_share: float  # CPU time ÷ wall time
    page_faults: float


@dataclass(frozen=True)
class PeakMemory:
    size: int | None = None  # in bytes; None if the interpreter has no means to tell
    method: str | None = None
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Profile:
    rows: list[ProfileRow]
    trace: Artifact


@dataclass(frozen=True)
class JobTiming:
    seconds: float
    compile_s: float
    calls: int
    compiles: int
    own_compiles: int  # made by the job's own eager operations, outside its calls
    compilations: list[Compilation]
    timeline: list[list[float]]
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class JobOutputs:
    numbers: dict[str, int | float]
    arrays: dict[str, Artifact]
    notes: list[str]


# To any worker


@dataclass(frozen=True)
class StartFramework(Request[float]):
    """Import it and pay its one-off costs. The reply is the seconds that took."""

    settings: Settings

    def answer(self, worker: "Worker") -> float:
        return worker.start_framework(self.settings)


# To a helper worker, which times no cell


@dataclass(frozen=True)
class DescribeProblems(Request[list[Description]]):
    source: str

    def answer(self, worker: "Worker") -> list[Description]:
        return worker.describe_problems(self.source)


class ListLibraries(Request[Libraries]):
    def answer(self, worker: "Worker") -> Libraries:
        return worker.list_libraries()


@dataclass(frozen=True)
class ReferenceSpec:
    source: str
    identity: Identity
    using: str | None  # the framework that the problem's definition is written for
    budget_s: float
    path: Path  # where the check points go


@dataclass(frozen=True)
class MakeReference(Request[ReferenceFacts | str]):
    """A text in reply says that the result would be too large to hold."""

    spec: ReferenceSpec
    seed: int
    for_estimates: bool  # a cell may compute only some of the entries
    max_result_bytes: int
    inputs_path: Path

    def answer(self, worker: "Worker") -> ReferenceFacts | str:
        return worker.make_reference(self)


@dataclass(frozen=True)
class MakeLastCallReference(Request[None]):
    """Replace the inputs that `SaveLastCall` left at the path by their check points."""

    spec: ReferenceSpec

    def answer(self, worker: "Worker") -> None:
        worker.make_last_call_reference(self.spec)


@dataclass(frozen=True)
class MeasureRates(Request[dict[str, float]]):
    working_bytes: float

    def answer(self, worker: "Worker") -> dict[str, float]:
        return worker.measure_rates(self.working_bytes)


# To the worker of a cell that is one call


@dataclass(frozen=True)
class OpenCall(Request[None]):
    source: str
    identity: Identity
    reference_path: Path

    def answer(self, worker: "Worker") -> None:
        worker.open_call(self)


@dataclass(frozen=True)
class MakeFirstCall(Request[FirstCall]):
    max_call_s: float  # if all the passes take longer, later calls make only some of them

    def answer(self, worker: "Worker") -> FirstCall:
        with worker.verified_imports():
            return worker.call.make_first_call(self.max_call_s)


class Check(Request[CheckResult]):
    def answer(self, worker: "Worker") -> CheckResult:
        return worker.call.check()


class CheckAgain(Request[CheckResult]):
    def answer(self, worker: "Worker") -> CheckResult:
        return worker.call.check_again()


@dataclass(frozen=True)
class AddFunction(Request[CheckResult]):
    variant: str

    def answer(self, worker: "Worker") -> CheckResult:
        return worker.call.add_function(self.variant)


@dataclass(frozen=True)
class WarmUp(Request[float]):
    """The reply is about how long a call takes."""

    timed: Timed
    seconds: float

    def answer(self, worker: "Worker") -> float:
        return worker.call.warm_up(self.timed, self.seconds)


@dataclass(frozen=True)
class TakeSample(Request[Sample]):
    timed: Timed
    call_s: float
    turn_s: float

    def answer(self, worker: "Worker") -> Sample:
        return worker.call.take_sample(self.timed, self.call_s, self.turn_s)


@dataclass(frozen=True)
class MeasureMemory(Request[PeakMemory]):
    calls: int

    def answer(self, worker: "Worker") -> PeakMemory:
        return worker.call.measure_memory(self.calls)


class TakeProfile(Request[Profile]):
    def answer(self, worker: "Worker") -> Profile:
        return worker.call.take_profile()


# To the worker of one job of a workload


@dataclass(frozen=True)
class OpenWorkload(Request[None]):
    source: str
    identity: Identity
    inputs_path: Path

    def answer(self, worker: "Worker") -> None:
        worker.open_workload(self)


class RunJob(Request[JobTiming]):
    def answer(self, worker: "Worker") -> JobTiming:
        return worker.workload.run_job()


class GetJobOutputs(Request[JobOutputs]):
    def answer(self, worker: "Worker") -> JobOutputs:
        return worker.workload.outputs()


@dataclass(frozen=True)
class SaveLastCall(Request[None]):
    path: Path

    def answer(self, worker: "Worker") -> None:
        worker.workload.save_last_call(self.path)


@dataclass(frozen=True)
class CheckLastCall(Request[CheckResult]):
    path: Path

    def answer(self, worker: "Worker") -> CheckResult:
        return worker.workload.check_last_call(self.path)


@dataclass(frozen=True)
class MeasureJobMemory(Request[PeakMemory]):
    max_seconds: float  # the meter is slow, so a longer job is stopped early

    def answer(self, worker: "Worker") -> PeakMemory:
        return worker.workload.measure_memory(self.max_seconds)
