"""Cells with made-up figures, for the tests of results and reports."""

from support import make_cell

from gradmark.results.statistics.estimates import undisturbed_time


def timed(backend, seconds, **fields):
    figures = {"peak_bytes": 4096, "compile_s": 0.0, "compiles": 0, "value_time_s": seconds / 3}
    samples = [[seconds, 1.2 * seconds]]
    return make_cell(backend, seconds, samples=samples, environment="e", **figures | fields)


def sampled(backend, *samples):
    """With the time and the interval that a real race would give those samples."""
    time = undisturbed_time(samples)
    cell = make_cell(backend, time.centre, samples=[list(samples)], environment="e")
    cell.time_ci_s = [time.low, time.high]
    return cell
