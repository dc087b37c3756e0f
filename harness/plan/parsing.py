"""From the text of an option or a setting to its value."""

import math
import re
from collections.abc import Iterable
from pathlib import Path

from gradmark.errors import UsageError

_BYTES = re.compile(r"(\d+\.?\d*(?:e\d+)?|\.\d+)\s*(?:([kmgt])(i?))?b?", re.IGNORECASE)
_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1.0}
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_ASSIGNMENT = re.compile(r"\s*([^\W\d]\w*)\s*=(.*)", re.DOTALL)


def comma_lists(flag: str, texts: Iterable[str]) -> list[str]:
    items = [item.strip() for text in texts for item in text.split(",") if item.strip()]
    if not items:
        raise UsageError(f"{flag} was given no value: give one, or leave the option out")
    return list(dict.fromkeys(items))


def problem_names(flag: str, texts: Iterable[str]) -> list[str]:
    """As `comma_lists`, but a file's own commas stay."""
    names = []
    for text in texts:
        whole = "," in text and any(map(is_file, (text, text.rpartition(":")[0])))
        names += [text] if whole else comma_lists(flag, [text])
    return list(dict.fromkeys(names))


def assignments(flag: str, texts: Iterable[str]) -> dict[str, list[str]]:
    """`n=1,2` and `n=1,k=2`, as each name's list of values."""
    values: dict[str, list[str]] = {}
    for text in texts:
        name = None
        for item in [text] if is_file(text.partition("=")[2]) else text.split(","):
            if match := _ASSIGNMENT.fullmatch(item):
                name, item = match.groups()
            if name is None or not item.strip():
                raise UsageError(f"{flag} {text!r}: write NAME=VALUE, or NAME=VALUE,VALUE to sweep")
            values.setdefault(name, []).append(item.strip())
    return values


def variables(flag: str, texts: Iterable[str]) -> dict[str, str]:
    found = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not (name and equals) or "\0" in text:
            raise UsageError(f"{flag} {text!r}: write NAME=VALUE, or NAME= to unset it")
        found[name] = value
    return found


def whole_number(what: str, given: object) -> int:
    """`1e5` and `10_000` are fine."""
    text = str(given)
    try:
        return int(text)
    except ValueError:
        number = real_number(what, text, "a whole number")
    if not number.is_integer():
        raise UsageError(f"{what} takes a whole number, not {text!r}")
    return int(number)


def real_number(what: str, given: object, kind: str = "a number") -> float:
    try:
        number = float(str(given))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise UsageError(f"{what} takes {kind}, not {given!r}")
    return number


def truth(what: str, text: str) -> bool:
    if text.lower() not in _TRUTH:
        raise UsageError(f"{what} takes true or false, not {text!r}")
    return _TRUTH[text.lower()]


def byte_count(what: str, text: str, least: int = 1) -> int:
    """`8GiB` and `8G` count in powers of 1024, `8GB` in powers of 1000."""
    if match := _BYTES.fullmatch(text.strip()):
        number, prefix, binary = match.groups()
        base = 1000 if not binary and text.strip().lower().endswith("b") else 1024
        count = float(number) * base ** ("kmgt".index(prefix.lower()) + 1 if prefix else 0)
        if least <= count < math.inf:
            return int(count)
    raise UsageError(f"{what} takes a size such as 512MiB or 8GiB, not {text!r}")


def duration(what: str, text: str) -> float:
    """`0.2us`, `50ms` or `1s`, in seconds."""
    for unit, size in _SECONDS.items():
        if text.endswith(unit) and (number := real_number(what, text.removesuffix(unit))) >= 0:
            return number * size
    raise UsageError(f"{what} takes a time such as 0.2us, 50ms or 1s, not {text!r}")


def percentage(what: str, text: str) -> float:
    """The sign is required, since a bare 0.5 could mean two things."""
    if text.endswith("%") and (number := real_number(what, text[:-1], "a percentage")) >= 0:
        return number / 100
    raise UsageError(f"{what} takes a percentage such as 5%, not {text!r}")


def is_file(text: str) -> bool:
    try:
        return Path(text).is_file()
    except OSError:  # too long for a name
        return False
