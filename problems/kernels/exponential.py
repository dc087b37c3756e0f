"""An exponential for kernels. libm's is a call for each number, which stops a loop vectorising."""

import math
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic, overload

# By width: the float, its fraction's bits, the least x whose exponential is normal, and the degree.
_FORMATS: dict[int, Any] = {32: (np.float32, 23, -87.0, 7), 64: (np.float64, 52, -708.0, 13)}
_LN2_HIGH, _LN2_LOW = 0.693145751953125, 1.42860682030941723212e-6  # the first has 16 bits


def exp_of_negative(x: Any) -> Any:
    """exp(x) for x ≤ 0, to about an ulp, with underflow going to zero."""
    return np.exp(x)


@intrinsic
def _low_bits_as_exponent(_: Any, x: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        whole = context.get_value_type(numba.types.Integer.from_bitwidth(x.bitwidth))
        shifted = builder.shl(builder.bitcast(arguments[0], whole), whole(_FORMATS[x.bitwidth][1]))
        return builder.bitcast(shifted, arguments[0].type)

    return x(x), generate


# Without reassociation, which would undo the rounding and the two-part subtraction.
@overload(exp_of_negative, jit_options={"fastmath": {"contract"}, "forceinline": True})
def _compiled(x: Any) -> Any:
    real, fraction_bits, least, degree = _FORMATS[x.bitwidth]
    # Adding this rounds to a whole number k, and leaves k's biased exponent in the low bits.
    shifter = real(1.5 * 2.0**fraction_bits + np.finfo(real).maxexp - 1)
    taylor = tuple(real(1 / math.factorial(n)) for n in range(degree, -1, -1))

    def exponential(x: Any) -> Any:
        shifted = x * real(1 / math.log(2)) + shifter
        k = shifted - shifter
        rest = (x - k * real(_LN2_HIGH)) - k * real(_LN2_LOW)
        series = taylor[0]
        for n in range(1, degree + 1):
            series = series * rest + taylor[n]
        return real(0) if x < real(least) else series * _low_bits_as_exponent(shifted)

    return exponential
