"""From a selection and the problems' descriptions to races of cells. Nothing is run here."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gradmark.backends.catalogue import BACKENDS, Backend
from gradmark.errors import UsageError, unknown
from gradmark.plan import options, parameters
from gradmark.plan.selection import Selection
from gradmark.problems.definition import DEVICES
from gradmark.problems.description import Description, ImplementationDescription
from gradmark.problems.dtypes import DTYPES
from gradmark.problems.operators import OPERATORS, Operator
from gradmark.results.record.cell import Cell, Identity, Status, canonical

MAX_CELLS = 100_000  # at seconds each, days of measuring
_EXHAUSTED = {"timeout": ("timed out", "--timeout"), "oom": ("ran out of memory", "--max-memory")}


@dataclass(frozen=True)
class PlannedCell:
    identity: Identity
    problem: Description
    selection: Selection
    value_variant: str | None = None  # the function alone, for derivative ÷ function
    refusal: tuple[Status, str] | None = None  # why it is not run at all
    notes: tuple[str, ...] = ()
    deadline: float = math.inf  # by clock.now; after it, the cell is no longer compiled or run
    last_moment: float = math.inf  # and after this, not checked or timed either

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
    def may_be_sparse(self) -> bool:
        """A rule on NumPy's arrays may return one of SciPy's matrices."""
        on_numpy = self.is_rule and self.is_native and not self.backend.family.can_batch
        return self.operator.can_be_sparse and (on_numpy or "sparse" in self.identity.options)

    @property
    def _implementation(self) -> ImplementationDescription:
        return next(it for it in self.problem.implementations if it.name == self.identity.variant)

    def cell(self, status: Status = "ok", reason: str | None = None) -> Cell:
        """Without any figure. A refusal overrides the status."""
        mode = "rule" if self.is_rule else self.backend.mode
        family, choices = self.backend.family.name, list(self.problem.choices)
        return Cell(
            self.identity, family, mode, choices, *(self.refusal or (status, reason)), check="none"
        )


def check_names(selection: Selection) -> None:
    """All that can be refused before any problem is loaded."""
    selected_backends(selection.backends)
    for what, given, valid in [
        ("operator", selection.ops, OPERATORS),
        ("dtype", selection.dtypes, DTYPES),
        ("device", selection.devices, DEVICES),
    ]:
        for name in given:
            if name not in valid:
                raise unknown(what, name, valid)
    options.read(selection.options)


def selected_backends(names: Sequence[str]) -> list[Backend]:
    def aliases(backend: Backend) -> tuple[str, ...]:
        return backend.name, backend.family.name, backend.mode, "all"

    valid = [alias for each in zip(*map(aliases, BACKENDS.values()), strict=True) for alias in each]
    for name in names:
        if name not in valid:
            raise unknown("backend", name, valid)
    return [backend for backend in BACKENDS.values() if set(names) & set(aliases(backend))]


def plan(problems: Sequence[Description], selection: Selection) -> list[list[PlannedCell]]:
    """A race holds a whole group and, in a sweep over threads, each count of them."""
    parameters.check_names(problems, selection)
    _check_libraries(problems)
    variants = [each.name for problem in problems for each in problem.implementations]
    for name in selection.variants:
        if name not in variants:
            raise unknown("variant", name, variants)

    _check_count(problems, selection)
    races: dict[str, list[PlannedCell]] = {}
    for problem in problems:
        for cell in cells_of(problem, selection):
            it = cell.identity
            defining = {k: v for k, v in it.params.items() if k not in problem.choices}
            key = canonical([it.problem, defining, it.op, it.dtype, it.device])
            races.setdefault(key, []).append(cell)
    if not races:
        raise UsageError(
            f"none of the chosen backends runs {', '.join(selection.variants)} for this --op: "
            f"variants run on the AD backends, and rules on --backend rule"
        )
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
        raise UsageError(
            f"the options multiply out to {count:,} cells, and a run may have {MAX_CELLS:,}: "
            f"give fewer values of --param, or fewer backends"
        )


def _check_libraries(problems: Sequence[Description]) -> None:
    for problem in problems:
        for each in problem.implementations:
            able = [b for b in BACKENDS.values() if each.kind == "rule" or b.mode != "rule"]
            families = [name for backend in able for name in backend.reads or [backend.family.name]]
            if each.using not in (None, *families):
                raise unknown(f"using= on the {each.kind} {each.name},", each.using, families)


def exhausted(cells: Iterable[Cell]) -> list[Cell]:
    """Those that ran out of time or memory, or were skipped for it."""
    return [cell for cell in cells if cell.status in _EXHAUSTED]


def skip_larger_than_failed(
    race: Sequence[PlannedCell], exhausted: Sequence[Cell]
) -> list[PlannedCell]:
    """Refuse each cell that has run out of time or memory at a smaller size."""

    def skipped_if_hopeless(planned: PlannedCell) -> PlannedCell:
        it = planned.identity
        for cell in exhausted:
            smaller = cell.identity.params
            if replace(it, params=smaller) == cell.identity and parameters.is_larger(
                it.params, smaller
            ):
                at = " ".join(f"{k}={v}" for k, v in smaller.items() if it.params.get(k) != v)
                what, flag = _EXHAUSTED[cell.status]
                reason = f"skipped, since it {what} at {at}: raise {flag}"
                return replace(planned, refusal=(cell.status, reason))
        return planned

    return [planned if planned.refusal else skipped_if_hopeless(planned) for planned in race]


def cells_of(problem: Description, selection: Selection) -> Iterator[PlannedCell]:
    backends, chosen = selected_backends(selection.backends), options.read(selection.options)
    axes: dict[str, Sequence[Any]] = {
        "params": parameters.grid(problem, selection),
        "op": selection.ops or [problem.op],
        "dtype": selection.dtypes,
        "device": selection.devices,
        "threads": selection.threads,
        "backend": backends,
    }
    for at in parameters.multiply_out(axes):
        backend, op = at.pop("backend"), at["op"]
        common = {"problem": problem.name, "backend": backend.name, **at}
        found = _implementations(problem, backend, OPERATORS[op].called, at["device"])
        limit = options.limit(backend, op, chosen)
        if at["device"] not in backend.family.devices:
            limit = "it runs on the CPU alone: use --device cpu"
        elif at["dtype"] not in backend.family.dtypes:
            limit = f"{backend.family.name} has no {at['dtype']}: use --dtype float32"
        elif OPERATORS[op].is_workload and "workload" not in problem.hooks:
            limit = f"it has no whole job: add one with @{problem.name}.workload"
        elif OPERATORS[op].is_per_example and not problem.batch:
            limit = (
                'nothing says which inputs hold the examples: give batch=, as in batch=("x", "y")'
            )
        if limit or not (found or selection.variants):
            identity = Identity(variant=problem.implementations[0].name, options={}, **common)
            reason = limit or _how_to_add(problem, backend, OPERATORS[op].called, at["device"])
            yield PlannedCell(identity, problem, selection, refusal=("unsupported", reason))
            continue
        for each in found:
            if each.name in selection.variants or not selection.variants:
                value = (
                    None
                    if op in ("value", "workload", "step", "per-example")
                    else _function_alone(problem, backend, each, at["device"])
                )
                is_rule = each.kind == "rule"
                if is_rule:
                    ways = options.ways_of_a_rule(backend, chosen)
                else:
                    ways = options.ways(backend, op, chosen)
                for way in ways:
                    identity = Identity(variant=each.name, options=way, **common)
                    notes = options.ignored(backend, op, chosen, is_rule)
                    yield PlannedCell(identity, problem, selection, value, notes=notes)


def _implementations(
    problem: Description, backend: Backend, op: str, device: str
) -> list[ImplementationDescription]:
    family = backend.family
    runnable = [each for each in problem.implementations if backend.runs(each.using)]
    variants = [each for each in runnable if each.kind == "variant"]
    # An array library's code runs wherever its arrays are, and a kernel does not.
    portable = ("cpu",) if family.has_xp else ()
    rules = [each for each in runnable if each.op == op and each.device in (device, *portable)]
    if backend.mode != "rule":
        return variants + [each for each in rules if each.using and _hosts_rules(backend)]
    return rules or (variants if op == "value" else [])  # a function is its own rule for its value


def _hosts_rules(backend: Backend) -> bool:
    """A framework without a backend for rules, such as autograd, runs them on its first."""
    own = [each for each in BACKENDS.values() if each.family.name == backend.family.name]
    return backend == own[0] and all(each.mode != "rule" for each in own)


def _function_alone(
    problem: Description, backend: Backend, derivative: ImplementationDescription, device: str
) -> str | None:
    if derivative.kind == "variant":
        return derivative.name
    return next((each.name for each in _implementations(problem, backend, "value", device)), None)


def _how_to_add(problem: Description, backend: Backend, op: str, device: str) -> str:
    if backend.mode != "rule":
        written = " and ".join(
            dict.fromkeys(
                f"{each.using}" for each in problem.implementations if each.kind == "variant"
            )
        )
        return f"written for {written}: add @{problem.name}.variant(using=...)"
    arguments = [] if op == "gradient" else [f'op="{op}"']
    if not backend.family.has_xp:
        arguments.append(f'using="{backend.family.name}"')
        arguments += [f'device="{device}"'] * (device != "cpu")
    call = f"({', '.join(arguments)})" if arguments else ""
    return f"no rule: add @{problem.name}.rule{call}"
