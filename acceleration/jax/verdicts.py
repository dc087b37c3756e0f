"""The trials that one function's engines have had, and the bound on further ones."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from gradmark.acceleration.examples import like
from gradmark.acceleration.jax import context
from gradmark.acceleration.jax.program import Program, Use
from gradmark.acceleration.jax.runners import runner_of
from gradmark.acceleration.racing import CLEAR_RATIO
from gradmark.acceleration.reasons import reason_for
from gradmark.acceleration.report import Report
from gradmark.acceleration.trial import are_near, trial

MAX_TRIALS = 48
MAX_SPENT_S = 120.0
MAX_SUMMED_ENTRIES = 2**24  # of the gradients that a kernel makes for a batch and JAX does not


class Verdicts:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._raced = defaultdict[Any, list[tuple[list[int], Report]]](list)  # with the sizes
        self._examples: dict[str, Sequence[Any]] = {}  # by the engine's key
        self._trials, self._spent_s = 0, 0.0

    @property
    def is_spent(self) -> bool:
        return self._trials >= MAX_TRIALS or self._spent_s >= MAX_SPENT_S

    @contextmanager
    def charging(self) -> Iterator[None]:
        started = time.process_time()
        try:
            yield
        finally:
            self._spent_s += time.process_time() - started

    def earlier(self, program: Program, use: Use) -> Report | None:
        sizes = _sizes(program)
        raced = self._raced[_kind(program, use)]
        return next((report for others, report in raced if are_near(sizes, others)), None)

    def first(self, program: Program, examples: Sequence[Any], names: Sequence[str]) -> Report:
        """The trial of its gradient. Those of its other uses take their numbers from this one."""
        report = self._held(program, Use.GRADIENT, examples, names)
        if report.accelerated:
            self._examples[program.engine.key] = examples
        return report

    def wins(self, program: Program, use: Use) -> bool:
        if use is Use.VALUE and program.engine.value_only is None:
            return False
        shared = [at for at in range(program.variables) if program.shared_axes(at)]
        if use is Use.SUMMED_GRADIENT and not shared:
            use = Use.GRADIENT
        if use is Use.SUMMED_GRADIENT and _gradient_entries(program, shared) > MAX_SUMMED_ENTRIES:
            return False
        with self.lock:
            if use is not Use.VALUE and self._is_far_ahead(program):
                return True
            report = self.earlier(program, use)
            if report is None and not self.is_spent:
                with self.charging():
                    report = self._held(program, use, self._examples[program.engine.key])
            return report is not None and report.accelerated

    def _is_far_ahead(self, program: Program) -> bool:
        """Whether the kernel does the whole batch well before JAX does one member of it."""
        alone = self.earlier(replace(program, batches=()), Use.GRADIENT)
        if alone is None or alone.time_ratio is None:
            return False
        return alone.time_ratio * program.members <= 1 / CLEAR_RATIO

    def _held(
        self, program: Program, use: Use, examples: Sequence[Any], names: Sequence[str] = ()
    ) -> Report:
        self._trials += 1
        try:
            with context.apart():
                report = _trial(program, use, examples, names)
        except Exception as error:  # noqa: BLE001 - the original is then used
            report = Report.left(reason_for(error))
        self._raced[_kind(program, use)].append((_sizes(program), report))
        return report


def _trial(program: Program, use: Use, examples: Sequence[Any], names: Sequence[str]) -> Report:
    arrays = like(examples, program.input_avals)
    report = trial(
        runner_of(program.original(use), program, use, arrays),
        runner_of(program.compiled(use), program, use, arrays),
        arrays,
        range(program.variables),
        names,
        (_kind(program, use), [it.shape for it in arrays], context.pool_size()),
        program.engine.parts,
    )
    reasons = [*filter(None, [report.reason, program.engine.reason])]
    return replace(report, reason="; ".join(reasons) or None)


def _kind(program: Program, use: Use) -> tuple[Any, ...]:
    return program.engine.key, use.value, program.batches


def _sizes(program: Program) -> list[int]:
    return [max(aval.size, 1) for aval in program.jaxpr.in_avals]


def _gradient_entries(program: Program, variables: Sequence[int]) -> int:
    return program.members * sum(int(program.jaxpr.in_avals[at].size) for at in variables)
