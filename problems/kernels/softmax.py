"""The step that the mixtures' kernels share."""

from gradmark.problems.inputs.values import NumpyArray
from gradmark.problems.kernels.jit import kernel
from gradmark.problems.kernels.mathematics import exp_of_negative, log


@kernel
def to_shares(scores: NumpyArray, count: int, peak: NumpyArray, total: NumpyArray) -> float:
    """Softmax down each of the first `count` columns, in place. Returns Σ logsumexp.

    `peak` and `total` are room for a row each.
    """
    for p in range(count):
        peak[p], total[p] = scores[0, p], 0
    for k in range(1, len(scores)):
        for p in range(count):
            peak[p] = scores[k, p] if scores[k, p] > peak[p] else peak[p]
    for k in range(len(scores)):
        for p in range(count):
            scores[k, p] = exp_of_negative(scores[k, p] - peak[p])
            total[p] += scores[k, p]
    for p in range(count):
        total[p] = scores.dtype.type(1) / total[p]
    for k in range(len(scores)):
        for p in range(count):
            scores[k, p] *= total[p]
    # A total lies between 1 and the number of rows, so one logarithm serves a product of several.
    evidence = 0.0
    for p in range(count):
        evidence += peak[p]
    for start in range(0, count, 16):
        product = 1.0
        for p in range(start, min(count, start + 16)):
            product *= total[p]
        evidence -= log(product)
    return evidence
