"""A selection spelled as Python arguments, which mirror the command line's options."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias, TypedDict, TypeVar, Unpack

from gradmark.errors import UsageError, unknown
from gradmark.plan import parsing
from gradmark.plan.selection import Selection
from gradmark.problems import pickling
from gradmark.problems.definition import Problem, listed_rules
from gradmark.problems.dtypes import DTYPES
from gradmark.problems.errors import ProblemError

T = TypeVar("T")
Many: TypeAlias = T | Iterable[T]
Problems = Many[Problem | str | Path]


class Options(TypedDict, total=False):
    """Each takes one value or a list, and the lists multiply out."""

    variant: Many[str]
    op: Many[str]
    size: Many[str]
    params: Mapping[str, Any]
    options: Mapping[str, Any]
    dtype: Many[str]
    threads: Many[int]
    device: Many[str]
    seed: int
    env: Mapping[str, str]
    timeout: float
    max_memory: int | str
    check: bool
    tolerance: float | None
    surrogate: Any  # custom rules, or their names
    quick: bool


_NAMES = {"backend": "backends", "variant": "variants", "op": "ops", "size": "sizes"}
_NAMES |= {"dtype": "dtypes", "device": "devices"}


def select(
    problem: Problems, backend: Many[str] = "all", **options: Unpack[Options]
) -> tuple[Selection, list[Problem]]:
    """The selection, and those of its problems that must be pickled for the workers."""
    fields: dict[str, Any] = {"problems": []}
    objects: list[Problem] = []
    rules = _rules(options.pop("surrogate", ()))
    for each in _listed(problem):
        if isinstance(each, Problem):
            if any(other.name == each.name and other is not each for other in objects):
                raise UsageError(f"two problems are named {each.name!r}: give each its own name=")
            objects.append(each)
            fields["problems"].append(pickling.source_of(each))
        elif isinstance(each, str | Path):
            fields["problems"] += parsing.problem_names("problem", [str(each)])
        else:
            raise UsageError(
                f"{each!r:.80} is no problem: decorate it with @gradmark.problem(...), or give it "
                f"with its arguments, as in gradmark.measure(loss, params, x)"
            )
    for name, value in {"backend": backend, **options}.items():
        fields[_NAMES.get(name, name)] = _read(name, value)
    pickled = [each for each in objects if pickling.is_pickled(pickling.source_of(each))]
    if len(pickled) < len(fields["problems"]):
        fields["surrogates"] = [it if isinstance(it, str) else _name_of_rule(it) for it in rules]
    elif rules:  # a rule travels with its problem, as two of them may have one name
        objects = [replace(each, surrogates=(*each.surrogates, *rules)) for each in objects]
    return Selection(**fields), objects


def _rules(given: Any) -> tuple[Any, ...]:
    try:
        return listed_rules(given)
    except ProblemError as error:
        raise UsageError(str(error)) from error


def _name_of_rule(rule: Any) -> str:
    name: str = getattr(rule, "__name__", "")
    if not name.isidentifier():
        raise UsageError(
            f"surrogate has {rule!r:.80}, which has no name: give that of its variable"
        )
    return name


def _read(name: str, value: Any) -> Any:
    if name in _NAMES:
        return parsing.comma_lists(name, map(_text, _listed(value)))
    if name in ("params", "options", "env") and not isinstance(value, Mapping):
        raise UsageError(f"{name}={value!r}: give a dict of names and their values")
    if name in ("params", "options"):
        as_text = _text if name == "options" else str
        return {key: [as_text(each) for each in _listed(values)] for key, values in value.items()}
    if name == "threads":
        return list(dict.fromkeys(parsing.whole_number(name, each) for each in _listed(value)))
    if name == "env":
        return {key: str(text) for key, text in value.items()}
    if name == "tolerance" and value is None:
        return None
    readers: dict[str, Callable[[str, str], Any]] = {
        "seed": parsing.whole_number,
        "check": parsing.truth,
        "quick": parsing.truth,
        "tolerance": parsing.real_number,
        "timeout": parsing.real_number,
        "max_memory": parsing.byte_count,
    }
    if name not in readers:
        raise unknown("argument", name, Options.__annotations__)
    return readers[name](name, str(value))


def _text(value: Any) -> str:
    """A framework's own dtype, such as `torch.bfloat16` or `jnp.float32`, stands for its name."""
    name = str(getattr(value, "__name__", value)).removeprefix("torch.")
    return name if name in DTYPES else str(value)


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
