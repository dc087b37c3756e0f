"""Which of a problem's variants and rules a backend runs."""

from collections.abc import Sequence

from gradmark.backends.catalogue import BACKENDS, TRANSLATED
from gradmark.backends.traits import Backend
from gradmark.errors import unknown
from gradmark.problems.description import Description, ImplementationDescription

_WITHOUT_FUNCTION_ALONE = ("value", "workload", "step", "per-example")


def check_names(problems: Sequence[Description], variants: Sequence[str]) -> None:
    """Of the frameworks that the problems are written for, and of the selected variants."""
    known = [each for problem in problems for each in problem.implementations]
    for each in known:
        able = [it for it in BACKENDS.values() if each.kind == "rule" or it.mode != "rule"]
        families = [name for backend in able for name in backend.reads or [backend.family.name]]
        if each.using not in (None, *families):
            raise unknown(f"using= on the {each.kind} {each.name},", each.using, families)
    names = [each.name for each in known]
    for name in variants:
        if name not in names:
            raise unknown("variant", name, names)


def runnable(
    problem: Description, backend: Backend, op: str, device: str
) -> list[ImplementationDescription]:
    readable = [each for each in problem.implementations if backend.runs(each.using)]
    variants = [each for each in readable if each.kind == "variant"]
    # An array library's code runs wherever its arrays are, and a kernel does not.
    devices = (device, "cpu") if backend.family.has_xp else (device,)
    rules = [each for each in readable if each.op == op and each.device in devices]
    if backend.mode != "rule":
        return variants + [each for each in rules if each.using and _hosts_rules(backend)]
    return rules or (variants if op == "value" else [])  # a function is its own rule for its value


def translatable(
    problem: Description, backend: Backend, op: str
) -> list[ImplementationDescription]:
    """The variants for the first framework that is translated, unless one needs no translation."""
    variants = [each for each in problem.implementations if each.kind == "variant"]
    takes_variants = backend.family.has_xp and (backend.mode != "rule" or op == "value")
    if not takes_variants or any(backend.runs(each.using) for each in variants):
        return []
    foreign = [each for each in variants if each.using in TRANSLATED]
    return [each for each in foreign if each.using == foreign[0].using]


def function_alone(
    problem: Description,
    backend: Backend,
    derivative: ImplementationDescription,
    op: str,
    device: str,
) -> str | None:
    """The name of what is timed for derivative ÷ function."""
    if op in _WITHOUT_FUNCTION_ALONE:
        return None
    if derivative.kind == "variant":
        return derivative.name
    return next((each.name for each in runnable(problem, backend, "value", device)), None)


def _hosts_rules(backend: Backend) -> bool:
    """A framework without a backend for rules, such as autograd, runs them on its first."""
    own = [each for each in BACKENDS.values() if each.family.name == backend.family.name]
    return backend == own[0] and all(each.mode != "rule" for each in own)
