"""The worker that makes a race's inputs, and then judges its cells' results."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from gradmark.backends.adapter import Adapter
from gradmark.backends.catalogue import BACKENDS, references_for
from gradmark.backends.errors import UnsupportedError
from gradmark.backends.settings import Settings
from gradmark.backends.traits import Backend
from gradmark.checking.reference.function import ReferenceFunction
from gradmark.checking.reference.nearby import with_symmetric_tangent
from gradmark.checking.reference.points import Points
from gradmark.checking.step.judge import StepJudge
from gradmark.checking.step.true_step import TrueStep
from gradmark.checking.variants import VariantJudge
from gradmark.checking.verdict import Verdict
from gradmark.diagnostics import Diagnostic
from gradmark.errors import CellError
from gradmark.problems.description import real_parameters
from gradmark.problems.errors import ProblemError
from gradmark.problems.inputs.values import InputValues
from gradmark.problems.inputs.vectors import real_size
from gradmark.problems.loading import load_described
from gradmark.problems.operators import OPERATORS, Operator
from gradmark.source_lines import users_line
from gradmark.worker import faults, own_modules, pickle_files
from gradmark.worker.framework import start_adapter
from gradmark.worker.inputs import InputSet, for_calls, inputs_maker, least_cost, with_examples
from gradmark.worker.messages import Judge, ReferenceSpec, point_path
from gradmark.worker.replies import Evaluation, InputFacts
from gradmark.worker.stable_form import StableForm

T = TypeVar("T")


class ReferenceSession:
    """All that it makes is in files, so that a new worker can take over from an old one."""

    def __init__(self, spec: ReferenceSpec) -> None:
        self._spec, it = spec, spec.identity
        # The adapter first, so that what the user's file makes as it is imported is float64 too.
        using = BACKENDS[it.backend].family.name if spec.stable_form else spec.problem.using
        self._adapter = self._start(references_for(using)[0])  # rules write for one framework
        self._problem = load_described(spec.problem)
        self._module_notes = own_modules.notes_on_differences(spec.problem.source)
        self._adapter.parts.user_code.adopt_constants()
        self._params = real_parameters(self._problem, it.params)
        self._operator = OPERATORS[OPERATORS[it.op].called]
        self._surrogates = [*self._problem.surrogates, *spec.surrogates]

    def make_inputs(self) -> InputFacts:
        """The timed point, as far as it can be made without evaluating the function."""
        it, problem, seed = self._spec.identity, self._problem, self._spec.seed
        inputs = InputSet.make_or_load(problem, self._params, seed, self._spec.inputs_path)
        timed = self._for_calls(inputs.point).seeded(self._operator, (), seed)
        self._save(0, timed)
        return InputFacts(
            digest=(inputs.point.cast(it.dtype) if it.op == "workload" else timed).digest(),
            arrays_digest=timed.digest(arrays_only=True) if problem.choices else None,
            notes=[*self._module_notes, *inputs.notes],
            has_modules=bool(timed.networks),
            cost=least_cost(problem, timed) if it.op == "gradient" else None,
        )

    def evaluate(self, max_result_bytes: int, to_check: bool) -> Evaluation:
        """Raises a CellError for a value that no cell could be right about."""
        try:
            with self._at_the_definition():
                if self._operator.is_step:
                    self._save(0, replace(self._timed(), is_random=self._steps.true.is_random))
                    return Evaluation()
                function = self._function
                _require_fitting(self._operator, function.first_value.shape)
        except (CellError, MemoryError):
            raise
        except Exception as error:  # noqa: BLE001 - a cell may still run what the reference cannot
            return Evaluation(failure=faults.explain(error, self._problem.definition.frames))
        timed, digest = self._timed(), None
        too_large = _why_too_large(self._operator, timed, function, max_result_bytes)
        is_seeded = function.first_value.shape or self._operator.seed or self._operator.order == 2
        if is_seeded:
            timed = self._seeded(timed, 0)
            digest = None if self._spec.identity.op == "workload" else timed.digest()
        if is_seeded or function.is_random:
            self._save(0, replace(timed, is_random=function.is_random))
        if to_check:
            with self._at_the_definition():
                self._points.get(0)
        return Evaluation(digest, too_large=too_large)

    def make_point(self, number: int) -> bool:
        point = None if self._operator.is_step else self._points.get(number)
        if point:
            self._save(number, point.inputs)
        return point is not None

    def judge(self, request: Judge) -> Verdict:
        outcome = pickle_files.load(request.result)
        variant = self._problem.implementation(request.variant)
        if self._operator.is_step:
            return self._steps.judge(outcome, request.tolerances, variant)
        verdict = self._variants.judge(outcome, request.point, request.tolerances, variant)
        return self._stable_form.qualified(verdict) if self._stable_form else verdict

    @cached_property
    def _stable_form(self) -> StableForm | None:
        option, definition = self._spec.stable_form, self._problem.definition
        return StableForm(option, self._adapter, definition, self._timed()) if option else None

    @cached_property
    def _function(self) -> ReferenceFunction:
        if self._stable_form:
            return self._stable_form.function
        definition = self._problem.definition
        return self._on_the_plainest(lambda it: ReferenceFunction(it, definition, self._timed()))

    @cached_property
    def _points(self) -> Points:
        return Points(self._function, self._operator, self._timed(), self._reseeded)

    @cached_property
    def _variants(self) -> VariantJudge:
        return VariantJudge(self._points, self._surrogates, lambda: self._differentiating_adapters)

    @cached_property
    def _steps(self) -> StepJudge:
        spec, definition = self._spec, self._problem.definition
        make = inputs_maker(self._problem, spec.identity, spec.seed) if definition.using else None

        def take(adapter: Adapter) -> TrueStep:
            return TrueStep(adapter, definition, self._timed(), make)

        if self._surrogates:
            return StepJudge(take(self._differentiating_adapters[1]), self._surrogates)
        return StepJudge(self._on_the_plainest(take), [])

    @cached_property
    def _differentiating_adapters(self) -> tuple[Adapter, Adapter]:
        """One for differences, where `xp`'s custom rules are ignored, and one that keeps them."""
        if self._spec.problem.using:
            return self._adapter, self._adapter
        backend = next(each for each in references_for(None) if each.mode == "reverse")
        return self._start(backend), start_adapter(Settings(backend))

    def _on_the_plainest(self, run: Callable[[Adapter], T]) -> T:
        """Of the installed backends that can run it, whichever cells are in the race."""
        errors: list[Exception] = []
        for backend in references_for(self._spec.problem.using):
            if backend != self._adapter.settings.backend:
                with suppress(CellError):  # it is not installed
                    self._adapter = self._start(backend)
            try:
                if backend == self._adapter.settings.backend:
                    return run(self._adapter)
            except (CellError, MemoryError, NameError, ImportError, ProblemError):
                raise  # no other framework would mend these
            except Exception as error:  # noqa: BLE001 - the next framework may accept this code
                errors.append(error)
        limits = (UnsupportedError, NotImplementedError)
        raise next((error for error in errors if not isinstance(error, limits)), errors[-1])

    def _start(self, backend: Backend) -> Adapter:
        stands_for = self._spec.identity.dtype if self._spec.problem.using else None
        return start_adapter(Settings(backend, reference=True, stands_for=stands_for))

    def _reseeded(self) -> InputValues | None:
        seed, path = self._spec.seed + 1, self._spec.inputs_path.with_suffix(".next")
        try:
            other = InputSet.make_or_load(self._problem, self._params, seed, path)
        except Exception:  # noqa: BLE001 - nobody asked for this seed
            return None
        return self._seeded(self._for_calls(other.point), 1)

    def _for_calls(self, point: InputValues) -> InputValues:
        if self._operator.is_per_example:
            point = with_examples(self._problem, point)
        return for_calls(self._problem, point, self._spec.identity.dtype)

    def _seeded(self, point: InputValues, number: int) -> InputValues:
        function = self._function
        point = point.seeded(self._operator, function.first_value.shape, self._spec.seed + number)
        has_tangent = self._operator.seed == "tangent" or self._operator.order == 2
        return with_symmetric_tangent(point, function.assumes_symmetry) if has_tangent else point

    def _save(self, number: int, point: InputValues) -> None:
        pickle_files.save(point_path(self._spec.folder, number), point)

    def _timed(self) -> InputValues:
        point: InputValues = pickle_files.load(point_path(self._spec.folder, 0))
        return point

    @contextmanager
    def _at_the_definition(self) -> Iterator[None]:
        try:
            yield
        except CellError as error:
            line = users_line(self._problem.definition.frames)
            raise CellError(error.status, error.cause.located(line)) from error


def _require_fitting(operator: Operator, shape: tuple[int, ...]) -> None:
    if operator.needs_scalar and math.prod(shape) != 1:
        raise CellError("error", Diagnostic("loss-is-no-scalar", shape=str(shape)))
    if not math.prod(shape):
        raise CellError("error", Diagnostic("value-is-empty", shape=str(shape)))


def _why_too_large(
    operator: Operator, point: InputValues, function: ReferenceFunction, limit: int
) -> Diagnostic | None:
    columns = sum(map(real_size, point.variables))
    rows = columns if operator.order == 2 else function.first_value.size
    size = rows * columns * np.dtype(point.variables[0].real.dtype).itemsize
    if not operator.is_matrix or size <= limit:
        return None
    return Diagnostic(
        "matrix-too-large",
        noun=operator.noun,
        rows=rows,
        columns=columns,
        size=size,
        limit=limit,
        instead=operator.instead,
        sparse=Diagnostic("or-sparse") if operator.can_be_sparse else None,
    )
