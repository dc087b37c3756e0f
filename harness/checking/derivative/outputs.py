"""Holds each output of a function to its own size, where its finite differences are precise."""

import numpy as np

from gradmark.checking.derivative.subject import JudgedResult
from gradmark.checking.findings import Fault
from gradmark.checking.slopes.differences import Slopes
from gradmark.diagnostics import Diagnostic
from gradmark.problems.inputs.values import NumpyArray

MAX_OUTPUT_DOUBT = 1e-5


def fault_in_an_output(
    result: JudgedResult, claimed: NumpyArray, slopes: Slopes, outputs: NumpyArray | None = None
) -> Fault | None:
    """`claimed` has the first few directions of the slopes, and only those `outputs`."""
    sharp = slopes.by_output
    if sharp is None:
        return None
    if outputs is None:
        outputs = np.arange(len(sharp.doubts))
    misses = np.abs(claimed - sharp.values[: len(claimed), outputs]).max(axis=0)
    sizes = np.abs(sharp.values).max(axis=0)[outputs]
    is_precise = sharp.doubts[outputs] < MAX_OUTPUT_DOUBT * sizes
    wrong = is_precise & (misses > result.tolerances.part * sizes)
    if not wrong.any():
        return None
    at, operator = int(np.argmax(wrong)), result.point.operator
    number, error = int(outputs[at]), float(misses[at] / sizes[at])
    if operator.is_per_example:
        diagnostic = Diagnostic("example-off", example=number, error=error)
    else:
        diagnostic = Diagnostic("output-off", noun=operator.noun, output=number, error=error)
    size = float(misses[at] / max(slopes.size, misses[at]))
    return Fault(diagnostic, "derivative", size, rel_error=size)
