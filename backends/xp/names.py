"""The names that `xp` offers."""

import math

UNARY = """
    abs sign negative positive reciprocal square sqrt exp exp2 expm1 log log1p log2 log10
    floor ceil round trunc sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh
    real imag conj angle isfinite isinf isnan logical_not
""".split()
BINARY = """
    add subtract multiply divide floor_divide remainder power maximum minimum logaddexp arctan2
    hypot copysign equal not_equal less less_equal greater greater_equal logical_and logical_or
""".split()
SPECIAL = "erf erfc expit logit gammaln digamma ndtr xlogy logsumexp softmax log_softmax".split()

KINDS = {
    "element-wise": [*UNARY, *BINARY],
    "special": SPECIAL,
    "reductions": """
        sum mean prod max min var std all any argmax argmin
        cumsum cumprod cumulative_sum cumulative_prod
    """.split(),
    "shapes": """
        reshape ravel transpose matrix_transpose swapaxes moveaxis expand_dims squeeze
        broadcast_to broadcast_arrays concatenate stack hstack vstack unstack split
        flip roll tile repeat
    """.split(),
    "selection": """
        where clip take take_along_axis scatter_add sort argsort searchsorted diff
        diag diagonal tril triu
    """.split(),
    "products": "matmul dot vecdot outer kron cross tensordot einsum trace".split(),
    "creation": """
        asarray array astype zeros ones full zeros_like ones_like full_like
        arange linspace eye meshgrid
    """.split(),
    "linear algebra": [
        f"linalg.{name}"
        for name in """
            norm vector_norm matrix_norm solve inv pinv cholesky det slogdet eigh eigvalsh
            qr svd svdvals matrix_power diagonal trace
        """.split()
    ],
    "Fourier": [
        f"fft.{name}" for name in "fft ifft rfft irfft fftn ifftn fftshift ifftshift".split()
    ],
    "transforms": "grad scan while_loop vmap checkpoint stop_gradient custom_vjp".split(),
}
FUNCTIONS = [name for names in KINDS.values() for name in names]

# The array API standard's spellings, and SciPy's.
ALIASES = {
    **{f"a{name}": f"arc{name}" for name in "sin cos tan sinh cosh tanh tan2".split()},
    "pow": "power",
    "concat": "concatenate",
    "permute_dims": "transpose",
    "mod": "remainder",
    "absolute": "abs",
    "amax": "max",
    "amin": "min",
    "conjugate": "conj",
    **{f"linalg.{n}": n for n in "matmul outer cross tensordot vecdot matrix_transpose".split()},
    **{f"special.{name}": name for name in SPECIAL},
}
DTYPES = "float32 float64 complex64 complex128 int32 int64 bool".split()
CONSTANTS = {"pi": math.pi, "e": math.e, "inf": math.inf, "nan": math.nan, "newaxis": None}
