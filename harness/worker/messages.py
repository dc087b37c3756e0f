"""What a worker can be asked. The driver imports this, so it needs no NumPy."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from gradmark.backends.settings import Settings
from gradmark.checking.verdicts import CallSummary, Suspects, Verdict
from gradmark.problems.description import Description
from gradmark.protocol import Request
from gradmark.results.record.cell import Identity
from gradmark.source_lines import loaded_user_files
from gradmark.worker.replies import (
    Evaluation,
    FirstCall,
    InputFacts,
    JobOutputs,
    JobTiming,
    Libraries,
    PeakMemory,
    Profile,
    Sample,
)

if TYPE_CHECKING:
    from gradmark.worker.server import Worker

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
    stage = "starting its framework"

    def answer(self, worker: "Worker") -> float:
        return worker.start_framework(self.settings)


class ListSourceFiles(Request[list[str]]):
    def answer(self, worker: "Worker") -> list[str]:
        return loaded_user_files()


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
class MeasureRates(Request[dict[str, float]]):
    working_bytes: float

    def answer(self, worker: "Worker") -> dict[str, float]:
        return worker.measure_rates(self.working_bytes)


@dataclass(frozen=True)
class FindOwnDtype(Request[str]):
    """The dtype in which a problem makes its inputs."""

    problem: Description
    identity: Identity
    seed: int
    path: Path  # where the inputs are left if they were slow to make
    stage = "making the inputs"

    def answer(self, worker: "Worker") -> str:
        return worker.find_own_dtype(self)


@dataclass(frozen=True)
class WriteRule(Request[None]):
    problem: Description
    identity: Identity
    seed: int
    target: str
    path: Path
    stage = "generating the kernel"

    def answer(self, worker: "Worker") -> None:
        worker.write_rule(self)


# To the worker of a reference


@dataclass(frozen=True)
class ReferenceSpec:
    problem: Description
    identity: Identity
    seed: int
    budget_s: float  # for one verdict; past it, fewer differences are taken
    folder: Path  # for its points and the cells' results
    families: Sequence[str]  # the race's frameworks, which may run what NumPy cannot
    surrogates: Sequence[str] = ()  # by name, beside the problem's own


@dataclass(frozen=True)
class OpenReference(Request[None]):
    spec: ReferenceSpec
    stage = "loading the problem"

    def answer(self, worker: "Worker") -> None:
        with worker.verified_imports(audit=True):
            worker.open_reference(self.spec)


@dataclass(frozen=True)
class MakeInputs(Request[InputFacts]):
    kept_path: Path  # for inputs that are made once a run
    stage = "making the inputs"

    def answer(self, worker: "Worker") -> InputFacts:
        with worker.verified_imports(audit=True):
            return worker.reference.make_inputs(self.kept_path)


@dataclass(frozen=True)
class Evaluate(Request[Evaluation]):
    max_result_bytes: int
    to_check: bool  # otherwise only the value's shape is wanted
    stage = "evaluating the problem's own function"

    def answer(self, worker: "Worker") -> Evaluation:
        with worker.verified_imports(audit=True):
            return worker.reference.evaluate(self.max_result_bytes, self.to_check)


@dataclass(frozen=True)
class MakePoint(Request[bool]):
    number: int
    stage = "making other inputs"

    def answer(self, worker: "Worker") -> bool:
        return worker.reference.make_point(self.number)


@dataclass(frozen=True)
class Judge(Request[Verdict]):
    point: int
    result: Path
    variant: str
    dtype: str
    tolerance: float | None
    stage = "taking finite differences"

    def answer(self, worker: "Worker") -> Verdict:
        return worker.reference.judge(self)


# To the worker of a cell that is one call


@dataclass(frozen=True)
class OpenCall(Request[None]):
    problem: Description
    identity: Identity
    seed: int
    folder: Path  # the reference's
    stage = "loading the problem"

    def answer(self, worker: "Worker") -> None:
        worker.open_call(self)


@dataclass(frozen=True)
class MakeFirstCall(Request[FirstCall]):
    max_call_s: float  # if all the passes take longer, later calls make only some of them
    stage = "its first call"

    def answer(self, worker: "Worker") -> FirstCall:
        with worker.verified_imports():
            return worker.call.make_first_call(self.max_call_s)


@dataclass(frozen=True)
class CallAt(Request[CallSummary]):
    timed: Timed
    point: int
    judged: frozenset[str]  # the digests of results that need not be saved
    stage = "its check"

    def answer(self, worker: "Worker") -> CallSummary:
        return worker.examiner(self.timed).call_at(self.point, self.judged)


class ListPatches(Request[dict[str, str]]):
    def answer(self, worker: "Worker") -> dict[str, str]:
        return worker.call.patches()


@dataclass(frozen=True)
class FindSuspects(Request[Suspects]):
    not_finite: bool

    def answer(self, worker: "Worker") -> Suspects:
        return worker.examiner("cell").suspects(self.not_finite)


@dataclass(frozen=True)
class AddFunction(Request[None]):
    variant: str

    def answer(self, worker: "Worker") -> None:
        worker.call.add_function(self.variant)


@dataclass(frozen=True)
class WarmUp(Request[float]):
    """The reply is about how long a call takes."""

    timed: Timed
    seconds: float
    stage = "its warm-up"

    def answer(self, worker: "Worker") -> float:
        return worker.call.warm_up(self.timed, self.seconds)


@dataclass(frozen=True)
class AlternateIfNeeded(Request[bool]):
    """If it is far quicker at inputs that it has just seen, it gets new ones from now on."""

    timed: Timed
    repeat_s: float  # about how long a call takes at inputs that it has just seen
    stage = "its warm-up"

    def answer(self, worker: "Worker") -> bool:
        return worker.call.alternate_if_needed(self.timed, self.repeat_s)


@dataclass(frozen=True)
class TakeSample(Request[Sample]):
    timed: Timed
    call_s: float
    turn_s: float
    stage = "the timing"

    def answer(self, worker: "Worker") -> Sample:
        return worker.call.take_sample(self.timed, self.call_s, self.turn_s)


@dataclass(frozen=True)
class MeasureMemory(Request[PeakMemory]):
    calls: int
    stage = "measuring its memory"

    def answer(self, worker: "Worker") -> PeakMemory:
        return worker.call.measure_memory(self.calls)


class TakeProfile(Request[Profile]):
    stage = "profiling"

    def answer(self, worker: "Worker") -> Profile:
        return worker.call.take_profile()


# To the worker of one job of a workload


@dataclass(frozen=True)
class OpenWorkload(Request[None]):
    problem: Description
    identity: Identity
    inputs_path: Path
    modules_as_dicts: bool
    stage = "loading the problem"

    def answer(self, worker: "Worker") -> None:
        worker.open_workload(self)


class RunJob(Request[JobTiming]):
    stage = "the job"

    def answer(self, worker: "Worker") -> JobTiming:
        return worker.workload.run_job()


class GetJobOutputs(Request[JobOutputs]):
    stage = "scoring the job"

    def answer(self, worker: "Worker") -> JobOutputs:
        return worker.workload.outputs()


@dataclass(frozen=True)
class SaveLastCall(Request[None]):
    """Its inputs become the timed point of the reference whose folder this is."""

    folder: Path

    def answer(self, worker: "Worker") -> None:
        worker.workload.save_last_call(self.folder)


class WatchJobLoops(Request[list[str]]):
    stage = "watching its loops"

    def answer(self, worker: "Worker") -> list[str]:
        return worker.workload.watch_loops()


class MeasureJobMemory(Request[PeakMemory]):
    stage = "measuring its memory"

    def answer(self, worker: "Worker") -> PeakMemory:
        return worker.workload.measure_memory()
