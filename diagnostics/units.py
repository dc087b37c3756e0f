"""Numbers as people read them: three significant digits and a fitting unit."""

import math

MISSING = "–"
_SECONDS = [(1e-9, "ns"), (1e-6, "µs"), (1e-3, "ms"), (1.0, "s")]
_COUNTS = [(1e9, "G"), (1e6, "M"), (1e3, "k")]
_BYTES = [(1.0, "B"), (2.0**10, "KiB"), (2.0**20, "MiB"), (2.0**30, "GiB"), (2.0**40, "TiB")]
UNIT_SIZES = {name: size for size, name in (*_SECONDS, *_BYTES)}


def number_text(number: float, digits: int = 3) -> str:
    if number == 0:
        return "0"
    rounded = float(f"{number:.{digits}g}")
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(rounded))))
    return f"{rounded:,.{decimals}f}"


def seconds_text(seconds: float | None, digits: int = 3) -> str:
    if seconds is None:
        return MISSING
    return _with_unit(seconds, _SECONDS, digits) if seconds else "0 s"


def bytes_text(count: float | None) -> str:
    if count is None:
        return MISSING
    return f"{count:.0f} B" if abs(count) < 1000 else _with_unit(count, _BYTES, 3)


def times_text(ratio: float | None) -> str:
    return MISSING if ratio is None else f"{number_text(ratio)}×"


def count_text(count: float) -> str:
    """A count that is only known roughly."""
    return str(math.ceil(count)) if count < 100 else number_text(count, 2)


def short_count(count: float) -> str:
    """Such as 30k, for where there is little room."""
    size, suffix = next((each for each in _COUNTS if float(f"{count:.3g}") >= each[0]), (1.0, ""))
    return f"{float(f'{count / size:.3g}'):g}{suffix}"


def short_times(ratio: float) -> str:
    return times_text(ratio) if ratio < 999.5 else f"{short_count(float(f'{ratio:.2g}'))}×"


def share_text(share: float | None) -> str:
    if share is None:
        return MISSING
    return "<.1%" if share < 0.00095 else f"{share:.{int(share < 0.0095)}%}"


def exact_text(number: float | None, digits: int = 9) -> str:
    return MISSING if number is None else f"{number:.{digits}g}"


def error_text(error: float | None) -> str:
    if error is None:
        return MISSING
    return f"{error:.0e}".replace("e-0", "e-").replace("e+0", "e") if error else "0"


def margin_text(centre: float, interval: list[float]) -> str:
    """The wider side of an interval, as a share of its centre, rounded up."""
    margin = max(interval[-1] - centre, centre - interval[0]) / centre
    return f"±{math.ceil(round(100 * margin, 1))}%"


def _with_unit(number: float, units: list[tuple[float, str]], digits: int) -> str:
    fitting = (each for each in units if float(f"{abs(number) / each[0]:.{digits}g}") < 1000)
    size, name = next(fitting, units[-1])
    return f"{number_text(number / size, digits)} {name}"
