"""Whether the lines of a record have the types that their readers rely on."""

import json
import math
from typing import Any, NotRequired, TypedDict, TypeVar

T = TypeVar("T")


class _Gate(TypedDict):
    base: str
    head: str
    differences: list[str]
    strict: bool
    comparisons: int
    lent: NotRequired[list[str]]


class _Bisect(TypedDict):
    good: str
    bad: str
    package: str | None


class _Selection(TypedDict, total=False):
    sizes: list[str]
    params: dict[str, list[Any]]
    dtypes: list[str]
    threads: list[int]
    devices: list[str]
    env: dict[str, str]


class _Problem(TypedDict, total=False):
    parameters: dict[str, dict[str, Any]]
    sizes: dict[str, dict[str, Any]]
    places: dict[str, str]


class Header(TypedDict, total=False):
    command: list[str]
    git: dict[str, Any] | None
    gate: _Gate | None
    bisect: _Bisect
    planned_cells: int
    problems: list[_Problem]
    selection: _Selection


def parse_line(line: bytes | str) -> Any:
    """msgspec is ten times as fast, but refuses the lone surrogates that a file's name may hold."""
    import msgspec

    try:
        return msgspec.json.decode(line)
    except msgspec.DecodeError:
        return json.loads(line, parse_float=_finite_float, parse_constant=_finite_float)


def check_types(data: Any, kind: type) -> None:
    """Raises ValueError. The converted copy is dropped, since it has 1.0 where the line has 1."""
    converted(data, kind)


def converted(data: Any, kind: type[T]) -> T:
    import msgspec  # here, so that `bench --help` does not wait for it

    return msgspec.convert(data, kind, dec_hook=lambda kind, data: kind.from_json(data))


def _finite_float(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number
