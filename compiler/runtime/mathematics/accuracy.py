"""The largest error of each function, in units in the last place (ulps) of the true result.

A bound holds in float32 and float64, for every argument, and for subnormal results too. The bounds
are measured, not proved. A zero, an infinity or a NaN comes out exactly as from C's library, or
from SciPy where C lacks the function.

`gammaln` and `digamma` have a root between any two negative integers. So for a negative x their
ulps are those of the largest of 1, |f(x)| and |f(1 − x)|.
"""

MAX_ULPS = {
    "fmod": 0,
    "power": 1,
    **dict.fromkeys("exp exp2 log log2 sin cos arccos cosh".split(), 2),
    **dict.fromkeys("log10 log1p expit arcsin arctan arctan2 arcsinh arccosh arctanh".split(), 3),
    **dict.fromkeys("tanh tan erf".split(), 4),
    **dict.fromkeys("expm1 sinh".split(), 5),
    **dict.fromkeys("erfc erf_inv trigamma".split(), 6),
    **dict.fromkeys("gammaln digamma".split(), 12),
}
