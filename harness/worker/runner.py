"""The steps of one cell, in the order in which the driver asks for them."""

import gc
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gradmark.backends.adapter import Adapter, Call, Settings
from gradmark.backends.catalogue import BACKENDS
from gradmark.backends.operators import make_operation
from gradmark.checking.probes import Probe
from gradmark.errors import CellError
from gradmark.problems.loading import load_problems
from gradmark.source_lines import at_users_line
from gradmark.worker import memory, parcels, profiling, roofline, timing
from gradmark.worker.faults import start_adapter
from gradmark.worker.gradients import Gradients
from gradmark.worker.inputs import for_calls
from gradmark.worker.job import Job
from gradmark.worker.subject import Subject

MEMO_LIMIT_S = 0.05  # an answer that is looked up comes quicker than this


class Runner:
    def __init__(self) -> None:
        self.adapter: Adapter | None = None
        self._subjects: dict[str, Subject] = {}  # "main", and "value" for derivative ÷ function

    def start(self, backend: str, **settings: Any) -> float:
        """Import the framework and pay its one-off costs. Returns the seconds that took."""
        started = time.perf_counter()
        self.adapter = start_adapter(Settings(BACKENDS[backend], **settings))
        self._compiled_at_start = self._compilations()
        return time.perf_counter() - started

    def prepare(
        self,
        source: str,
        name: str,
        variant: str,
        op: str,
        options: dict[str, Any],
        reference: str,
        inputs: str,
    ) -> None:
        started = time.perf_counter()
        self._problem = load_problems(source)[name]
        # A Numba function with a signature is compiled as its file is imported.
        compiled = self._compilations() > self._compiled_at_start
        self._early_compile_s = time.perf_counter() - started if compiled else 0.0
        self._reference = reference
        self._implementation = self._problem.implementation(variant)
        if op == "workload":
            assert self.adapter
            point = parcels.fetch(inputs).point.cast(self.adapter.settings.dtype)
            self._job = Job(
                self._problem, Gradients(self.adapter, self._implementation, point, options)
            )
            return
        before = self._compilations()
        subject = self._subjects["main"] = self._subject(variant, op, options)
        if self._compilations() > before:  # as a pullback's forward pass is
            self._early_compile_s += subject.binding_s

    def cold(self, longest_call_s: float) -> dict[str, Any]:
        """The first call. Then settle whether the whole is affordable, or must be estimated."""
        subject = self._subjects["main"]
        gc.collect()
        gc.freeze()  # a full collection of a framework's heap takes longer than most calls
        with timing.ImportClock(self._compilations) as imports:
            seconds = timing.seconds_a_call(subject.call) + self._early_compile_s
        compiles = self._compilations() - self._compiled_at_start
        share = subject.share_of_the_time()
        if share < 1 and timing.calibrate(subject.call) / share <= longest_call_s:
            subject.operation.complete()
            subject.rebind()
        return {
            "seconds": seconds - imports.seconds,
            "import_s": imports.seconds,
            "compiles": compiles,
            "cold_share": share,
            "share": 1.0 if subject.operation.share == 1 else share,
            "passes_share": subject.operation.share,
            "quicker_way": subject.operation.quicker_way,
            "notes": subject.operation.adapter.remarks(),
        }

    def check(self) -> dict[str, Any]:
        subject, probes = self._subjects["main"], self._probes()
        findings = subject.check(probes)
        is_rule = self._implementation.kind == "rule"
        quick = (
            is_rule and not findings.fault and timing.seconds_a_call(subject.call) < MEMO_LIMIT_S
        )
        if quick and subject.remembers(probes[0].point):
            findings.fault = "it is far quicker at inputs that it has seen: do not cache answers"
        if findings.fault:
            culprit = profiling.blame(subject) if findings.not_finite and not is_rule else ""
            findings.fault += culprit or at_users_line(self._implementation.place)
        return asdict(findings)

    def add_value(self, variant: str) -> str | None:
        """Add the function alone, checked like any other. Returns what is wrong with it."""
        subject = self._subjects["value"] = self._subject(variant, "value", {})
        findings = subject.check(self._probes())
        return None if findings.may_be_round_off else findings.fault

    def calibrate(self, which: str) -> float:
        gc.collect()
        gc.freeze()
        return timing.calibrate(self._subjects[which].call)

    def sample(self, which: str, about: float) -> dict[str, float]:
        before = self._compilations()
        sample = timing.sample(self._subjects[which].call, about)
        if self._compilations() > before:
            assert self.adapter
            backend = self.adapter.settings.backend
            raise CellError(
                # Eager JAX does so by itself for every scan, through no fault of the code.
                "error" if backend.compiled or backend.mode == "rule" else "unsupported",
                "it compiled again while being timed, so it has no steady time: define what is "
                "compiled once, outside the function, and keep shapes and static values fixed",
            )
        return asdict(sample)

    def recheck(self) -> dict[str, Any]:
        """After the timing, in case the function keeps state."""
        return asdict(self._subjects["main"].check(self._probes()[:1]))

    def memory(self) -> tuple[int | None, str | None]:
        subject = self._subjects["main"]
        peak, method = self._peak(subject.call, memory.CALLS)
        return None if peak is None else peak + subject.operation.missing_bytes, method

    def profile(self) -> dict[str, Any]:
        return profiling.profile(self._subjects["main"])

    def job(self) -> dict[str, Any]:
        """The whole workload, in a process that has compiled nothing of the problem's."""
        assert self.adapter
        early = self._compilations() - self._compiled_at_start
        gc.collect()
        gc.freeze()
        figures = self._job.run()
        if not figures["calls"]:
            raise CellError("error", "the workload never called value_and_grad: call it")
        for name in ("seconds", "compile_s"):
            figures[name] += self._early_compile_s
        compiles = early + sum(each["count"] for each in figures["compilations"])
        return figures | {"compiles": compiles, "notes": self.adapter.remarks()}

    def job_outputs(self) -> dict[str, Any]:
        return self._job.outputs()

    def leave_last_call(self, path: str) -> None:
        """Its inputs, for the referee: a job may have moved far from those that were checked."""
        assert self.adapter
        _, point = self._job.gradients.last_call()
        parcels.leave(path, for_calls(self._problem, point, self.adapter.settings.dtype))

    def check_last_call(self, path: str) -> dict[str, Any]:
        probes, (operation, _) = parcels.fetch(path), self._job.gradients.last_call()
        return asdict(Subject(operation, probes[0].point).check(probes))

    def job_memory(self) -> tuple[int | None, str | None, bool]:
        """And whether that is of the whole job."""
        return *self._peak(self._job.again(), calls=1), self._job.metered_whole

    def rates(self, working_bytes: float) -> dict[str, float]:
        assert self.adapter
        return roofline.rates(self.adapter, working_bytes)

    def _peak(self, call: Call, calls: int) -> tuple[int | None, str | None]:
        assert self.adapter
        if self.adapter.settings.device != "cpu":
            return memory.on_device(self.adapter, call, calls)
        return memory.peak_bytes(call, str(Path(self._reference).parent), calls)

    def _subject(self, variant: str, op: str, options: dict[str, Any]) -> Subject:
        assert self.adapter
        point = self._probes()[0].point
        implementation = self._problem.implementation(variant)
        return Subject(make_operation(self.adapter, implementation, point, op, options), point)

    def _probes(self) -> list[Probe]:
        probes: list[Probe] = parcels.fetch(self._reference)
        return probes

    def _compilations(self) -> int:
        return self.adapter.compilations() if self.adapter else 0
