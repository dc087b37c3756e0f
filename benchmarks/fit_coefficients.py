"""Fits the polynomials of the compiler's mathematics. `--write` puts them in `coefficients.py`.

Each is a weighted minimax fit, by Remez's exchange in 60 digits. A weight turns an error of the
fitted part into a relative error of the whole function. That error is printed in units of the
float's precision, before the coefficients are rounded. It needs mpmath.
"""

import itertools
import sys
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mpmath as mp
import numpy as np
from support import print_table

TARGET = Path(__file__).parents[1] / "compiler/runtime/mathematics/coefficients.py"
HEAD = '''\
"""Minimax fits, by a float's width. `benchmarks/fit_coefficients.py` writes this file.

The constant term comes first. A ratio is a pair: its numerator and its denominator.
"""

# fmt: off'''
POINTS = 400
EXCHANGES = 12
mp.mp.dps = 60

# Gives the value to fit, and the weight of an error in it. Its docstring says what the fit means.
Point = tuple[Any, Any]
Target = Callable[[Any], Point]


@dataclass(frozen=True)
class Size:
    start: float
    stop: float
    terms: int
    denominator_terms: int = 1


@dataclass(frozen=True)
class Fit:
    target: Target
    single: Size
    double: Size


def expm1(r: Any) -> Point:
    """expm1(r) = r + r²·P(r)"""
    return (mp.expm1(r) - r) / r**2, r**2 / mp.expm1(r)


def log(z: Any) -> Point:
    """2·artanh(s) = 2s + s³·P(s²)"""
    s = mp.sqrt(z)
    return (2 * mp.atanh(s) / s - 2) / z, z / 2


def long_log(z: Any) -> Point:
    """2·artanh(s) = 2s + ⅔s³ + s⁵·P(s²)"""
    # A power multiplies the logarithm's error by up to 700.
    return (log(z)[0] - mp.mpf(2) / 3) / z, 700 * z**2 / 2


def odd_part(function: Callable[[Any], Any], z: Any) -> Point:
    x = mp.sqrt(z)
    return (function(x) - x) / (x * z), x * z / function(x)


def arcsin(z: Any) -> Point:
    """arcsin(x) = x + x³·P(x²)"""
    return odd_part(mp.asin, z)


def arctan(z: Any) -> Point:
    """arctan(x) = x + x³·P(x²)"""
    return odd_part(mp.atan, z)


def sin(z: Any) -> Point:
    """sin(x) = x + x³·P(x²)"""
    return odd_part(mp.sin, z)


def cos(z: Any) -> Point:
    """cos(x) = 1 − x²/2 + x⁴·P(x²)"""
    value = mp.cos(mp.sqrt(z))
    return (value - 1 + z / 2) / z**2, z**2 / value


def erf(x: Any) -> Point:
    """log(erfc(x)) = x·P(x) − x"""
    return mp.log(mp.erfc(x)) / x + 1, x * mp.erfc(x) / mp.erf(x)


def erfc(t: Any) -> Point:
    """erfc(x)·exp(x²)·(1 + 2x) = 1 + w·P(w − ½), where w = x/(x + 4)"""
    w = t + 0.5
    x = 4 * w / (1 - w)
    whole = mp.erfc(x) * mp.exp(x * x) * (1 + 2 * x)
    return (whole - 1) / w, w / whole


def erf_inv(u: Any) -> Point:
    """erf⁻¹(x)/x = t + R(t − 1), where t = √(1 − log(1 − x²)) − 1"""
    t = u + 1
    x = mp.sqrt(-mp.expm1(1 - (t + 1) ** 2))
    whole = mp.erfinv(x) / x
    return whole - t, 1 / whole


def gammaln(y: Any) -> Point:
    """log Γ(1 + y) = y·(y − 1)·R(y)"""
    value = mp.loggamma(y + 1) / (y * (y - 1))
    return value, 1 / value


def far_gammaln(z: Any) -> Point:
    """log Γ(x) = (x − ½)·log(x) − x + log(2π)/2 + P(1/x²)/x"""
    x = 1 / mp.sqrt(z)
    rest = mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2
    return rest * x, 1 / (x * mp.loggamma(x))


DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.46)


def digamma(x: Any) -> Point:
    """ψ(x) = (x − root)·R(x)/x"""
    value = x * mp.digamma(x) / (x - DIGAMMA_ROOT)
    return value, 1 / value


def far_digamma(z: Any) -> Point:
    """ψ(x) = log(x) − 1/(2x) − P(1/x²)/x²"""
    x = 1 / mp.sqrt(z)
    return (mp.log(x) - 0.5 / x - mp.digamma(x)) / z, z / mp.digamma(x)


def trigamma(x: Any) -> Point:
    """ψ′(x) = 1/x² + R(x)"""
    return mp.psi(1, x + 1), 1 / mp.psi(1, x)


def far_trigamma(z: Any) -> Point:
    """x·ψ′(x) = 1 + 1/(2x) + P(1/x²)/x²"""
    x = 1 / mp.sqrt(z)
    return (x * mp.psi(1, x) - 1 - 0.5 / x) / z, z


FITS = {
    "EXPM1": Fit(expm1, Size(-0.347, 0.347, 5), Size(-0.347, 0.347, 10)),
    "LOG": Fit(log, Size(0, 0.02944, 3), Size(0, 0.02944, 7)),
    "LONG_LOG": Fit(long_log, Size(0, 0.02944, 3), Size(0, 0.02944, 7)),
    "SIN": Fit(sin, Size(0, 0.64, 3), Size(0, 0.618, 6)),
    "COS": Fit(cos, Size(0, 0.64, 3), Size(0, 0.618, 6)),
    "ARCSIN": Fit(arcsin, Size(0, 0.25, 5), Size(0, 0.25, 12)),
    "ARCTAN": Fit(arctan, Size(0, 0.1716, 4), Size(0, 0.1716, 11)),
    "ERF": Fit(erf, Size(0, 4, 8), Size(0, 6, 24)),
    "ERFC": Fit(erfc, Size(-0.5, 0.23, 10), Size(-0.5, 0.375, 22)),
    "ERF_INV": Fit(erf_inv, Size(-1, 2.13, 7, 7), Size(-1, 4.1, 16, 16)),
    "GAMMALN": Fit(gammaln, Size(0, 7, 5, 5), Size(0, 7, 10, 10)),
    "FAR_GAMMALN": Fit(far_gammaln, Size(0, 1 / 64, 2), Size(0, 1 / 64, 5)),
    "DIGAMMA": Fit(digamma, Size(0, 8, 6, 5), Size(0, 8, 10, 9)),
    "FAR_DIGAMMA": Fit(far_digamma, Size(0, 1 / 64, 2), Size(0, 1 / 64, 6)),
    "TRIGAMMA": Fit(trigamma, Size(0, 8, 4, 5), Size(0, 8, 8, 9)),
    "FAR_TRIGAMMA": Fit(far_trigamma, Size(0, 1 / 64, 2), Size(0, 1 / 64, 6)),
}


def evaluated(coefficients: Sequence[Any], x: Any) -> Any:
    return mp.polyval(coefficients[::-1], x)


def peaks(errors: Sequence[Any], count: int) -> list[int]:
    """The largest error of each run of one sign. The smaller end goes while there are too many."""
    runs = itertools.groupby(range(len(errors)), lambda at: errors[at] > 0)
    found = [max(run, key=lambda at: abs(errors[at])) for _, run in runs]
    while len(found) > count:
        found.pop(0 if abs(errors[found[0]]) < abs(errors[found[-1]]) else -1)
    return found


def minimax(target: Target, size: Size) -> tuple[list[Any], list[Any], Any]:
    """The numerator, the denominator and the largest weighted error."""
    angles = [mp.pi * (at + 0.5) / POINTS for at in range(POINTS)]
    xs = [size.start + (size.stop - size.start) * (1 - mp.cos(each)) / 2 for each in angles]
    values, weights = zip(*map(target, xs), strict=True)
    count = size.terms + size.denominator_terms
    chosen = [POINTS * (2 * at + 1) // (2 * count) for at in range(count)]
    denominator, attempts = [mp.mpf(1)], []
    for _ in range(EXCHANGES):
        # P − f·Q = ±error·Q/weight is linear, once the last round's Q stands on the right.
        rows = [
            [xs[at] ** n for n in range(size.terms)]
            + [-values[at] * xs[at] ** n for n in range(1, size.denominator_terms)]
            + [(-1) ** turn * evaluated(denominator, xs[at]) / abs(weights[at])]
            for turn, at in enumerate(chosen)
        ]
        solution = [*mp.lu_solve(rows, [values[at] for at in chosen])]
        numerator, denominator = solution[: size.terms], [mp.mpf(1), *solution[size.terms : -1]]
        errors = [
            (evaluated(numerator, x) / evaluated(denominator, x) - value) * abs(weight)
            for x, value, weight in zip(xs, values, weights, strict=True)
        ]
        attempts.append((numerator, denominator, max(map(abs, errors))))
        if attempts[-1][2] < 1.01 * abs(solution[-1]):
            break
        if len(found := peaks(errors, count)) == count:
            chosen = found
    return min(attempts, key=lambda attempt: attempt[2])


def written(coefficients: Sequence[Any], dtype: np.dtype[Any]) -> list[str]:
    numbers = [str(dtype.type(each)) for each in coefficients]
    margin = " " * 8
    return textwrap.wrap(
        f"({', '.join(numbers)}),",
        100,
        initial_indent=margin,
        subsequent_indent=margin + " ",
        break_on_hyphens=False,
    )


def main() -> None:
    lines, rows = [HEAD], []
    for name, fit in FITS.items():
        lines += [f"# {fit.target.__doc__}", f"{name}_FIT = {{"]
        for width, size in {32: fit.single, 64: fit.double}.items():
            numerator, denominator, error = minimax(fit.target, size)
            dtype = np.dtype(f"float{width}")
            rows.append([name, dtype, f"{float(error) / np.finfo(dtype).eps:.3f}"])
            if size.denominator_terms == 1:
                first, *rest = written(numerator, dtype)
                lines += [f"    {width}: {first.lstrip()}", *rest]
            else:
                lines += [f"    {width}: (", *written(numerator, dtype)]
                lines += [*written(denominator, dtype), "    ),"]
        lines += ["}", ""]
    print_table(["fit", "dtype", "error"], rows)
    if "--write" in sys.argv:
        TARGET.write_text("\n".join(lines), "utf-8")


if __name__ == "__main__":
    main()
