"""The worker that makes a race's inputs, and then judges its cells' results."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from gradmark.backends.adapter import Adapter
from gradmark.backends.catalogue import Backend, references_for
from gradmark.backends.errors import UnsupportedError
from gradmark.backends.operators.operation import Outcome
from gradmark.backends.settings import Settings
from gradmark.checking.comparison import Tolerances
from gradmark.checking.nearby import with_symmetric_tangent
from gradmark.checking.other_draws import differ_by_draws_alone
from gradmark.checking.reference import Reference
from gradmark.checking.reference_function import ReferenceFunction
from gradmark.checking.step import StepReference
from gradmark.checking.surrogate_reference import SurrogateReference
from gradmark.checking.surrogates import Surrogates
from gradmark.checking.verdicts import Fault, Verdict
from gradmark.diagnostics.units import bytes_text
from gradmark.errors import CellError
from gradmark.problems.definition import Implementation
from gradmark.problems.description import real_parameters
from gradmark.problems.inputs.values import InputValues
from gradmark.problems.inputs.vectors import real_size
from gradmark.problems.loading import load_described
from gradmark.problems.operators import OPERATORS, Operator
from gradmark.source_lines import at_users_line
from gradmark.worker import faults, pickle_files
from gradmark.worker.framework import start_adapter
from gradmark.worker.inputs import InputSet, for_calls, inputs_maker, least_cost, with_examples
from gradmark.worker.messages import Judge, ReferenceSpec, point_path
from gradmark.worker.replies import Evaluation, InputFacts

T = TypeVar("T")
_OWN_DRAWS = (
    "it draws other random numbers than {}, so its derivative is checked against its own "
    "function, and its value only on average"
)
_OWN_STOP = "it stops a gradient, and {} does not: remove the stop, or make it a problem of its own"


class ReferenceSession:
    """All that it makes is in files, so that a new worker can take over from an old one."""

    def __init__(self, spec: ReferenceSpec) -> None:
        self._spec, it = spec, spec.identity
        # The adapter first, so that what the user's file makes as it is imported is float64 too.
        self._adapter = self._start(references_for(spec.problem.using)[0])
        self._problem = load_described(spec.problem)
        self._adapter.parts.user_code.adopt_constants()
        self._params = real_parameters(self._problem, it.params)
        self._operator = OPERATORS[OPERATORS[it.op].called]
        self._slow_mark = spec.folder / "slow"
        self._own_references: dict[str, Reference | None] = {}
        self._listed = [*self._problem.surrogates, *spec.surrogates]  # the surrogate rules
        self._with_surrogates: dict[str, tuple[Surrogates, SurrogateReference | None]] = {}

    def make_inputs(self, kept_path: Path) -> InputFacts:
        """The timed point, as far as it can be made without evaluating the function."""
        it, problem, seed = self._spec.identity, self._problem, self._spec.seed
        is_workload = OPERATORS[it.op].is_workload
        inputs = InputSet.make_or_load(problem, self._params, seed, kept_path, keep=is_workload)
        if inputs.slow:
            self._slow_mark.touch()
        timed = self._for_calls(inputs.point).seeded(self._operator, (), seed)
        pickle_files.save(point_path(self._spec.folder, 0), timed)
        return InputFacts(
            digest=(inputs.point.cast(it.dtype) if is_workload else timed).digest(),
            arrays_digest=timed.digest(arrays_only=True) if problem.choices else None,
            notes=inputs.notes,
            has_modules=bool(timed.networks),
            cost=least_cost(problem, timed) if it.op == "gradient" else None,
        )

    def evaluate(self, max_result_bytes: int, to_check: bool) -> Evaluation:
        """Raises a CellError for a value that no cell could be right about."""
        try:
            with self._at_the_definition():
                if self._operator.is_step:
                    self._save_timed(self._load(0), self._step.is_random)
                    return Evaluation()
                function = self._function
                _require_fitting(self._operator, function.first_value.shape)
        except (CellError, MemoryError):
            raise
        except Exception as error:  # noqa: BLE001 - a cell may still run what the reference cannot
            return Evaluation(failure=str(faults.explain(error, self._problem.definition.place)))
        timed = self._load(0)
        too_large = _why_too_large(self._operator, timed, function, max_result_bytes)
        digest = None
        if function.first_value.shape or self._operator.seed or self._operator.order == 2:
            self._save_timed(timed := self._seeded(timed, 0), function.is_random)
            digest = None if self._spec.identity.op == "workload" else timed.digest()
        elif function.is_random:
            self._save_timed(timed, is_random=True)
        if to_check:
            with self._at_the_definition():
                self._reference.inputs(0)
        return Evaluation(digest, too_large=too_large)

    def make_point(self, number: int) -> bool:
        if self._operator.is_step:
            return False
        if point := self._reference.inputs(number):
            pickle_files.save(point_path(self._spec.folder, number), point)
        return point is not None

    def judge(self, request: Judge) -> Verdict:
        outcome, variant = (
            pickle_files.load(request.result),
            self._problem.implementation(request.variant),
        )
        tolerances = Tolerances(request.dtype, request.tolerance)
        if self._operator.is_step:
            return self._step.judge(outcome, tolerances, variant)
        if self._listed and self._operator.order:
            return self._judge_with_surrogates(outcome, request.point, tolerances, variant)
        return self._judge(outcome, request.point, tolerances, variant)

    def _judge(
        self, outcome: Outcome, point: int, tolerances: Tolerances, variant: Implementation
    ) -> Verdict:
        verdict = self._reference.judge(outcome, point, tolerances)
        if verdict.fault and self._function.is_random and (own := self._own_reference(variant)):
            verdict, name = own.judge(outcome, point, tolerances), self._problem.definition.name
            stops_more = own.stops_a_gradient and not self._reference.stops_a_gradient
            if stops_more and self._operator.order:
                return replace(verdict, fault=verdict.fault or Fault(_OWN_STOP.format(name)))
            return replace(verdict, doubts=[_OWN_DRAWS.format(name)])
        return verdict

    def _judge_with_surrogates(
        self, outcome: Outcome, point: int, tolerances: Tolerances, variant: Implementation
    ) -> Verdict:
        """A variant sets its own standard only if the problem's own function has no surrogate."""
        surrogates, reference = self._surrogates_of(self._problem.definition)
        if reference is None:
            verdict = self._judge(outcome, point, tolerances, variant)
            if not verdict.fault or verdict.fault.kind != "derivative":
                return verdict
            if self._runs_like_the_definition(variant):
                surrogates, reference = self._surrogates_of(variant)
            if reference is None:
                text = f"{verdict.fault.text}. {surrogates.none_is_called}"
                return replace(verdict, fault=replace(verdict.fault, text=text))
        value = self._reference.judge(Outcome(outcome.value), point, tolerances)
        if value.fault and not value.fault.is_small:
            return value
        verdict = reference.judge(outcome, point, self._load(point), tolerances)
        return replace(
            verdict,
            fault=verdict.fault or value.fault,
            value_moved=value.value_moved,
            notes=[*verdict.notes, *value.notes],
        )

    def _surrogates_of(
        self, function: Implementation
    ) -> tuple[Surrogates, SurrogateReference | None]:
        if function.name not in self._with_surrogates:
            timed, reference = self._load(0), None
            adapters, budget_s = self._differentiating_adapters, self._spec.budget_s
            surrogates = Surrogates(self._listed, adapters[0], function, timed)
            if surrogates.names:
                reference = SurrogateReference(
                    surrogates, function, adapters, self._operator, timed, budget_s
                )
            self._with_surrogates[function.name] = surrogates, reference
        return self._with_surrogates[function.name]

    @cached_property
    def _differentiating_adapters(self) -> tuple[Adapter, Adapter]:
        """One for differences, where `xp`'s custom rules are ignored, and one that keeps them."""
        if self._spec.problem.using:
            return self._adapter, self._adapter
        backend = next(each for each in references_for(None) if each.mode == "reverse")
        return self._start(backend), start_adapter(Settings(backend))

    def _runs_like_the_definition(self, variant: Implementation) -> bool:
        return (variant.kind, variant.using) == ("variant", self._problem.definition.using)

    def _own_reference(self, variant: Implementation) -> Reference | None:
        """For a variant that is the same random function, but makes its draws in another way."""
        if variant is self._problem.definition or not self._runs_like_the_definition(variant):
            return None
        if variant.name not in self._own_references:
            function = ReferenceFunction(self._adapter, variant, self._load(0))
            is_alike = differ_by_draws_alone(self._function, function, self._load(0))
            self._own_references[variant.name] = self._reference_of(function) if is_alike else None
        return self._own_references[variant.name]

    @cached_property
    def _reference(self) -> Reference:
        return self._reference_of(self._function)

    def _reference_of(self, function: ReferenceFunction) -> Reference:
        return Reference(
            function, self._operator, self._load(0), self._reseeded, self._spec.budget_s
        )

    @cached_property
    def _function(self) -> ReferenceFunction:
        definition = self._problem.definition
        return self._on_the_plainest(lambda it: ReferenceFunction(it, definition, self._load(0)))

    @cached_property
    def _step(self) -> StepReference:
        spec, definition = self._spec, self._problem.definition
        make = inputs_maker(self._problem, spec.identity, spec.seed) if definition.using else None

        def on(adapter: Adapter) -> StepReference:
            timed = self._load(0)
            return StepReference(adapter, definition, timed, make, spec.budget_s, self._listed)

        return on(self._differentiating_adapters[1]) if self._listed else self._on_the_plainest(on)

    def _on_the_plainest(self, run: Callable[[Adapter], T]) -> T:
        """Of the backends that can run it. One that lacks a function passes it on."""
        errors: list[Exception] = []
        for backend in references_for(self._spec.problem.using):
            is_limit = not errors or isinstance(errors[-1], UnsupportedError | NotImplementedError)
            if not (is_limit or backend.family.name in self._spec.families):
                continue
            if backend != self._adapter.settings.backend:
                with suppress(CellError):
                    self._adapter = self._start(backend)
            try:
                if backend == self._adapter.settings.backend:
                    return run(self._adapter)
            except (CellError, MemoryError):
                raise
            except Exception as error:  # noqa: BLE001 - the next framework may accept this code
                errors.append(error)
        limits = (UnsupportedError, NotImplementedError)
        raise next((error for error in errors if not isinstance(error, limits)), errors[-1])

    def _start(self, backend: Backend) -> Adapter:
        stands_for = self._spec.identity.dtype if self._spec.problem.using else None
        return start_adapter(Settings(backend, reference=True, stands_for=stands_for))

    def _save_timed(self, point: InputValues, is_random: bool) -> None:
        pickle_files.save(point_path(self._spec.folder, 0), replace(point, is_random=is_random))

    def _reseeded(self) -> InputValues | None:
        """None where the timed point is to be nudged instead."""
        if self._slow_mark.exists():
            return None
        other = InputSet.reseeded(self._problem, self._params, self._spec.seed + 1)
        return other and self._seeded(self._for_calls(other), 1)

    def _for_calls(self, point: InputValues) -> InputValues:
        if self._operator.is_per_example:
            point = with_examples(self._problem, point)
        return for_calls(self._problem, point, self._spec.identity.dtype)

    def _seeded(self, point: InputValues, number: int) -> InputValues:
        function = self._function
        point = point.seeded(self._operator, function.first_value.shape, self._spec.seed + number)
        has_tangent = self._operator.seed == "tangent" or self._operator.order == 2
        return with_symmetric_tangent(point, function.assumes_symmetry) if has_tangent else point

    def _load(self, number: int) -> Any:
        return pickle_files.load(point_path(self._spec.folder, number))

    @contextmanager
    def _at_the_definition(self) -> Iterator[None]:
        try:
            yield
        except CellError as error:
            where = at_users_line(self._problem.definition.place)
            raise CellError(error.status, error.reason + where) from error


def _require_fitting(operator: Operator, shape: tuple[int, ...]) -> None:
    if operator.needs_scalar and math.prod(shape) != 1:
        raise CellError(
            "error",
            f"the loss has shape {shape}, and must be a scalar: return its sum or mean, "
            f"or use --op jacobian, jvp or vjp",
        )
    if not math.prod(shape):
        raise CellError("error", f"the value has shape {shape}: return at least one number")


def _why_too_large(
    operator: Operator, point: InputValues, function: ReferenceFunction, limit: int
) -> str | None:
    columns = sum(map(real_size, point.variables))
    rows = columns if operator.order == 2 else function.first_value.size
    size = rows * columns * np.dtype(point.variables[0].real.dtype).itemsize
    if not operator.is_matrix or size <= limit:
        return None
    return (
        f"the {operator.noun} would hold {rows:,} × {columns:,} numbers, {bytes_text(size)}, "
        f"and --max-memory leaves room for {bytes_text(limit)}: use --op {operator.instead}, "
        f"which never forms it{', or --option sparse=true' * operator.can_be_sparse}"
    )
