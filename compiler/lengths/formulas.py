"""Finds the formula that gives a number from the lengths, out of its values at a few of them."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any

Lengths = Mapping[str, int]  # by the names n0, n1, ...


def fit(
    names: Sequence[str],
    counts: Sequence[str],
    points: Sequence[Lengths],
    values: Sequence[Any],
    tolerance: float,
) -> str | None:
    """A multiple of a usual term, plus a constant. `counts` are formulas that were found before.

    The first and the last point lie far apart.
    """
    n, m, product = names[0], names[-1], " * ".join(names)
    terms = [product, " + ".join(names), f"{n} - {m}", f"{m} - {n}", *counts]
    terms += [f"{n} * {product}", f"{product} * {m}", f"{n} - 1", f"{n} + 1"]
    terms += [f"({n}{one}) * ({m}{other})" for one in (" - 1", " + 1") for other in ("", one)]
    terms += [f"{n} * ({m} - 1)", f"math.sqrt({product})", f"math.log({product})"]
    terms += [f"1 / ({each})" for each in terms] + [f"{n} / {m}", f"{m} / {n}"]
    for has_offset, term in itertools.product((False, True), terms):
        try:
            first, last = (_evaluated(term, points[at]) for at in (0, -1))
            slope = (values[-1] - values[0]) / (last - first) if has_offset else values[-1] / last
        except (ArithmeticError, ValueError):
            continue
        spell = _as_float if isinstance(values[0], float) else _as_integer
        bracketed = term if term.isidentifier() else f"({term})"
        through = (first, values[0]) if has_offset else (0, 0)
        for text in spell(bracketed, slope, *through) if math.isfinite(slope) else ():
            if all(gives(text, *each, tolerance) for each in zip(points, values, strict=True)):
                return text
    return None


def gives(text: str, lengths: Lengths, value: Any, tolerance: float) -> bool:
    try:
        got = _evaluated(text, lengths)
    except (ArithmeticError, ValueError):
        return False
    if isinstance(value, float):
        return math.isclose(got, value, rel_tol=tolerance)
    return isinstance(got, int) and got == value


def _as_float(term: str, slope: float, x: float, y: float) -> Iterator[str]:
    """The line through (x, y), with a simple fraction for its slope if that will do."""
    for factor in (float(Fraction(slope).limit_denominator(64)), slope):
        yield _line(term, factor, y - factor * x)


def _as_integer(term: str, slope: float, x: float, y: float) -> Iterator[str]:
    """Each line that is rounded down to (x, y)."""
    for factor in dict.fromkeys(Fraction(slope).limit_denominator(most) for most in (4, 10, 64)):
        top, bottom = factor.numerator, factor.denominator
        for rest in range(bottom):
            line = _line(term, top, round(y * bottom - top * x) + rest)
            yield f"({line} // {bottom})" if bottom > 1 else line


def _line(term: str, factor: float, offset: float) -> str:
    text = term if factor == 1 else f"({term} * {factor!r})"
    return f"({text} {'-' if offset < 0 else '+'} {abs(offset)!r})" if offset else text


def _evaluated(text: str, lengths: Lengths) -> Any:
    return eval(text, {"math": math}, dict(lengths))
