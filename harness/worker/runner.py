"""The steps of one cell, in the order in which the driver asks for them."""

import gc
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gradmark.backends.adapter import Adapter, Settings
from gradmark.backends.catalogue import BACKENDS
from gradmark.backends.operators import make_operation
from gradmark.errors import CellError
from gradmark.locating import at_users_line
from gradmark.problems.loading import load_problems
from gradmark.worker import memory, timing
from gradmark.worker.faults import start_adapter
from gradmark.worker.referee import load_probes
from gradmark.worker.subject import Subject

MEMO_LIMIT_S = 0.05  # an answer that is looked up comes quicker than this


class Runner:
    def __init__(self) -> None:
        self.adapter: Adapter | None = None
        self._subjects: dict[str, Subject] = {}  # "main", and "value" for derivative ÷ function

    def start(self, backend: str, dtype: str, threads: int) -> float:
        """Import the framework and pay its one-off costs. Returns the seconds that took."""
        started = time.perf_counter()
        self.adapter = start_adapter(Settings(BACKENDS[backend], dtype, threads))
        self._compiled_at_start = self._compilations()
        return time.perf_counter() - started

    def prepare(
        self, source: str, name: str, variant: str, op: str, options: dict[str, Any], reference: str
    ) -> None:
        started = time.perf_counter()
        self._problem = load_problems(source)[name]
        # A Numba function with a signature is compiled as its file is imported.
        compiled = self._compilations() > self._compiled_at_start
        self._early_compile_s = time.perf_counter() - started if compiled else 0.0
        self._reference = reference
        self._implementation = self._problem.implementation(variant)
        before = self._compilations()
        subject = self._subjects["main"] = self._subject(variant, op, options)
        if self._compilations() > before:  # as a pullback's forward pass is
            self._early_compile_s += subject.binding_s

    def cold(self, longest_call_s: float) -> dict[str, Any]:
        """The first call. Then settle whether the whole is affordable, or must be estimated."""
        subject = self._subjects["main"]
        gc.collect()
        gc.freeze()  # a full collection of a framework's heap takes longer than most calls
        seconds = timing.seconds_a_call(subject.call) + self._early_compile_s
        compiles = self._compilations() - self._compiled_at_start
        share = subject.operation.share
        if share < 1 and timing.calibrate(subject.call) / share <= longest_call_s:
            subject.operation.complete()
            subject.rebind()
        return {
            "seconds": seconds,
            "compiles": compiles,
            "cold_share": share,
            "share": subject.operation.share,
            "quicker_way": subject.operation.quicker_way,
            "notes": subject.operation.adapter.remarks(),
        }

    def check(self) -> dict[str, Any]:
        subject, probes = self._subjects["main"], load_probes(self._reference)
        findings = subject.check(probes)
        is_rule = self._implementation.kind == "rule"
        quick = (
            is_rule and not findings.fault and timing.seconds_a_call(subject.call) < MEMO_LIMIT_S
        )
        if quick and subject.remembers(probes[0].point):
            findings.fault = "it is far quicker at inputs that it has seen: do not cache answers"
        if findings.fault:
            findings.fault += at_users_line(self._implementation.place)
        return asdict(findings)

    def add_value(self, variant: str) -> str | None:
        """Add the function alone, checked like any other. Returns what is wrong with it."""
        subject = self._subjects["value"] = self._subject(variant, "value", {})
        findings = subject.check(load_probes(self._reference))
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
        return asdict(self._subjects["main"].check(load_probes(self._reference)[:1]))

    def memory(self) -> tuple[int | None, str | None]:
        return memory.peak_bytes(self._subjects["main"].call, str(Path(self._reference).parent))

    def _subject(self, variant: str, op: str, options: dict[str, Any]) -> Subject:
        assert self.adapter
        point = load_probes(self._reference)[0].point
        implementation = self._problem.implementation(variant)
        return Subject(make_operation(self.adapter, implementation, point, op, options), point)

    def _compilations(self) -> int:
        return self.adapter.compilations() if self.adapter else 0
