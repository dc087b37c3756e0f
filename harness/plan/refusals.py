"""Why a cell that was selected cannot be run."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from gradmark.backends.traits import Backend
from gradmark.diagnostics import Diagnostic
from gradmark.plan import options
from gradmark.plan.parameters import is_larger
from gradmark.problems.description import Description
from gradmark.problems.dtypes import HALF
from gradmark.problems.operators import OPERATORS
from gradmark.results.record.cell import Cell, Identity, Status


class Refusal(NamedTuple):
    status: Status
    cause: Diagnostic


def of_setting(backend: Backend, dtype: str, device: str) -> Diagnostic | None:
    if device not in backend.family.devices:
        return Diagnostic("backend-lacks-device")
    if dtype not in backend.family.dtypes:
        if "float32" not in backend.family.dtypes:
            return Diagnostic("backend-lacks-float32", family=backend.family.name)
        return Diagnostic("backend-lacks-dtype", family=backend.family.name, dtype=dtype)
    return None


def of_problem(problem: Description, op: str) -> Diagnostic | None:
    """Whatever the backend."""
    if OPERATORS[op].is_workload and "workload" not in problem.hooks:
        return Diagnostic("no-workload", problem=problem.name)
    if OPERATORS[op].is_per_example and not problem.batch:
        return Diagnostic("no-batch")
    return None


def of_operator(backend: Backend, op: str, chosen: options.Chosen) -> Diagnostic | None:
    """Whatever the problem."""
    operator = OPERATORS[op]
    if backend.operators and operator.called not in backend.operators:
        return Diagnostic("backend-lacks-operator", operators=backend.operators)
    if backend.mode == "forward" and op == "pullback":
        return Diagnostic("forward-pullback")
    if backend.mode == "forward" and operator.is_step:
        return Diagnostic("forward-step")
    if backend.mode == "forward" and operator.is_per_example:
        return Diagnostic("forward-per-example")
    if backend.mode == "rule" or options.ways(backend, op, chosen):
        return None
    if operator.is_per_example:
        return Diagnostic("backend-lacks-vmap", family=backend.family.name)
    return Diagnostic("order-starts-in-reverse")


def of_translation(op: str, dtype: str) -> Diagnostic | None:
    if OPERATORS[op].is_step or OPERATORS[op].is_workload:
        return Diagnostic("operator-not-translated")
    return Diagnostic("half-not-translated") if dtype in HALF else None


def of_missing_code(problem: Description, backend: Backend, op: str, device: str) -> Diagnostic:
    """For a backend that can run none of the problem's variants and rules."""
    if backend.mode != "rule":
        frameworks = [it.using or "xp" for it in problem.implementations if it.kind == "variant"]
        written = list(dict.fromkeys(frameworks))
        return Diagnostic("no-variant", problem=problem.name, written_for=written)
    arguments = [] if op == "gradient" else [f'op="{op}"']
    if not backend.family.has_xp:
        arguments.append(f'using="{backend.family.name}"')
        if device != "cpu":
            arguments.append(f'device="{device}"')
    return Diagnostic("no-rule", problem=problem.name, arguments=arguments)


def after(exhausted: Sequence[Cell], planned: Identity) -> Refusal | None:
    """If the same cell has run out of time or memory at a smaller size."""
    for cell in exhausted:
        failed = cell.identity.params
        if replace(planned, params=failed) == cell.identity and is_larger(planned.params, failed):
            smaller = [f"{k}={v}" for k, v in failed.items() if planned.params.get(k) != v]
            if cell.status == "oom":
                return Refusal("oom", Diagnostic("skipped-after-oom", smaller=smaller))
            return Refusal("timeout", Diagnostic("skipped-after-timeout", smaller=smaller))
    return None
