"""From a selection and the problems' descriptions to races of cells. Nothing is run here."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gradmark.backends.catalogue import BACKENDS
from gradmark.backends.traits import Backend
from gradmark.diagnostics import Diagnostic
from gradmark.errors import UsageError
from gradmark.plan import implementations, options, parameters, refusals
from gradmark.plan.backend_names import is_named, selected_backends
from gradmark.plan.combinations import multiply_out
from gradmark.plan.refusals import Refusal
from gradmark.plan.selection import Selection
from gradmark.problems.description import Description, ImplementationDescription
from gradmark.problems.operators import OPERATORS, Operator
from gradmark.results.record.cell import Cell, Identity, Status, canonical

MAX_CELLS = 100_000  # at seconds each, days of measuring


@dataclass(frozen=True)
class PlannedCell:
    identity: Identity
    problem: Description
    selection: Selection
    value_variant: str | None = None  # the function alone, for derivative ÷ function
    refusal: Refusal | None = None  # why it is not run at all
    notes: tuple[Diagnostic, ...] = ()

    @property
    def backend(self) -> Backend:
        return BACKENDS[self.identity.backend]

    @property
    def operator(self) -> Operator:
        return OPERATORS[self.identity.op]

    @property
    def tolerance(self) -> float | None:
        return self.selection.tolerance or self.problem.tolerance

    @property
    def is_rule(self) -> bool:
        return self._implementation.kind == "rule"

    @property
    def using(self) -> str | None:
        return self._implementation.using

    @property
    def is_native(self) -> bool:
        return self.using is not None

    @property
    def translated_from(self) -> str | None:
        return None if self.refusal or self.backend.runs(self.using) else self.using

    @property
    def may_be_sparse(self) -> bool:
        """A rule on NumPy's arrays may return one of SciPy's matrices."""
        on_numpy = self.is_rule and self.is_native and not self.backend.family.can_batch
        return self.operator.can_be_sparse and (on_numpy or "sparse" in self.identity.options)

    @property
    def _implementation(self) -> ImplementationDescription:
        return next(it for it in self.problem.implementations if it.name == self.identity.variant)

    def cell(self, status: Status = "ok", cause: Diagnostic | None = None) -> Cell:
        """Without any figure. A refusal overrides the status and its cause."""
        if self.refusal:
            status, cause = self.refusal
        mode = "rule" if self.is_rule else self.backend.mode
        family, choices = self.backend.family.name, list(self.problem.choices)
        cell = Cell(self.identity, family, mode, choices, status, check="none")
        cell.translated_from = self.translated_from
        return cell.explained(cause, [], self.selection.surface)


def plan(problems: Sequence[Description], selection: Selection) -> list[list[PlannedCell]]:
    """A race holds a whole group and, in a sweep over threads, each count of them."""
    parameters.check_names(problems, selection)
    implementations.check_names(problems, selection.variants)
    _check_count(problems, selection)
    races: dict[str, list[PlannedCell]] = {}
    for problem in problems:
        for cell in cells_of(problem, selection):
            it = cell.identity
            defining = {k: v for k, v in it.params.items() if k not in problem.choices}
            key = canonical([it.problem, defining, it.op, it.dtype, it.device])
            races.setdefault(key, []).append(cell)
    if not races:
        raise UsageError(Diagnostic("no-cells", variants=selection.variants))
    return list(races.values())


def _check_count(problems: Sequence[Description], selection: Selection) -> None:
    """Without listing them: each set of parameters has as many cells as the first."""
    firsts = {name: values[:1] for name, values in selection.params.items()}
    count = 0
    for problem in problems:
        swept = [len(v) for name, v in selection.params.items() if name in problem.parameters]
        cells = cells_of(problem, replace(selection, params=firsts))
        count += math.prod(swept) * sum(1 for _ in itertools.islice(cells, MAX_CELLS + 1))
    if count > MAX_CELLS:
        raise UsageError(Diagnostic("too-many-cells", count=count, most=MAX_CELLS))


def cells_of(problem: Description, selection: Selection) -> Iterator[PlannedCell]:
    chosen = options.read(selection.options)
    axes: dict[str, Sequence[Any]] = {
        "params": parameters.grid(problem, selection),
        "op": selection.ops or [problem.op],
        "dtype": selection.dtypes,
        "device": selection.devices,
        "threads": selection.threads,
        "backend": [
            backend.name
            for backend in selected_backends(selection.backends)
            if not backend.family.packages or _may_widen(selection, backend)
        ],
    }
    own_function = problem.implementations[0].name
    for setting in multiply_out(axes):
        identity = Identity(problem=problem.name, variant=own_function, options={}, **setting)
        yield from _on_one_backend(PlannedCell(identity, problem, selection), chosen)


def _may_widen(selection: Selection, backend: Backend) -> bool:
    return not selection.keeps_cells or is_named(backend, selection.backends)


def _on_one_backend(plain: PlannedCell, chosen: options.Chosen) -> Iterator[PlannedCell]:
    """`plain` with each variant or rule, in each way; or else with the reason why there is none."""
    it, problem, backend = plain.identity, plain.problem, plain.backend
    variants = plain.selection.variants
    runnable = implementations.runnable(problem, backend, plain.operator.called, it.device)
    cause = (
        refusals.of_setting(backend, it.dtype, it.device)
        or refusals.of_problem(problem, it.op)
        or refusals.of_operator(backend, it.op, chosen)
    )
    if not (cause or runnable) and _may_widen(plain.selection, backend):
        runnable = implementations.translatable(problem, backend, plain.operator.called)
        if runnable:
            cause = refusals.of_translation(it.op, it.dtype)
    if not (cause or runnable or variants):
        cause = refusals.of_missing_code(problem, backend, plain.operator.called, it.device)
    if cause:
        yield replace(plain, refusal=Refusal("unsupported", cause))
        return
    for each in runnable:
        if variants and each.name not in variants:
            continue
        is_rule = each.kind == "rule"
        value_variant = implementations.function_alone(problem, backend, each, it.op, it.device)
        applied, notes = chosen, tuple[Diagnostic, ...]()
        if not backend.runs(each.using):
            applied, notes = options.for_a_translation(chosen)
        notes += options.ignored(backend, it.op, applied, is_rule)
        for way in options.ways(backend, it.op, applied, is_rule):
            identity = replace(it, variant=each.name, options=way)
            yield replace(plain, identity=identity, value_variant=value_variant, notes=notes)


def exhausted(cells: Iterable[Cell]) -> list[Cell]:
    """Those that ran out of time or memory, or were skipped for it."""
    return [cell for cell in cells if cell.status in ("timeout", "oom")]


def skip_larger_than_failed(
    race: Sequence[PlannedCell], exhausted: Sequence[Cell]
) -> list[PlannedCell]:
    """Refuse each cell that has run out of time or memory at a smaller size."""
    return [
        replace(planned, refusal=planned.refusal or refusals.after(exhausted, planned.identity))
        for planned in race
    ]
