"""The dtypes that a cell can have. The driver imports this, so it needs no NumPy."""

from collections.abc import Iterable

FULL = ("float64", "float32")
HALF = ("float16", "bfloat16")
DTYPES = (*FULL, *HALF)  # the most precise first
# In PyTorch's refusal of a product of the two full dtypes
MIXED_DTYPES = r"(Float|Double)\b.*\b(Double|Float)|float != double|double != float"


def least_precise(dtypes: Iterable[str]) -> str:
    return max(dtypes, key=DTYPES.index)


def host_dtype(dtype: str) -> str:
    """NumPy has no bfloat16, so 16-bit numbers are held in float32 until they reach a backend."""
    return "float32" if dtype in HALF else dtype
