"""From a function to its array program. It needs neither Numba nor any of the passes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from gradmark.compiler.arrays import tensors
from gradmark.compiler.arrays.node import MAX_TRACED, Tensor, limited_tracing
from gradmark.compiler.arrays.rewrites.rolling import rolled
from gradmark.compiler.errors import ExplainedError, UnsupportedError

Function = Callable[..., Any]


def arguments(
    arrays: Sequence[Any], shapes: Sequence[Sequence[Any]], variables: int
) -> list[Tensor]:
    """With the arrays' dtypes. So many of the first are variables."""
    return [
        tensors.argument(at, shape, array.dtype, at < variables)
        for at, (array, shape) in enumerate(zip(arrays, shapes, strict=True))
    ]


def trace(f: Function, given: Sequence[Tensor], front_end: str) -> list[Tensor]:
    """The outputs of `f`, with its Python loops rolled up. `front_end` is xp, jax or torch."""
    with limited_tracing(MAX_TRACED):
        outputs = _read(f, given, front_end)
    return rolled(outputs)


def _read(f: Function, given: Sequence[Tensor], front_end: str) -> list[Tensor]:
    """A framework is imported only for its own code."""
    if front_end == "jax":
        from gradmark.compiler.frontends.jax import reader

        return reader.trace(f, given)
    if front_end == "torch":
        from gradmark.compiler.frontends.torch import tracing

        return tracing.trace(f, given)
    return [*map(tensors.as_tensor, f(*given))]


@contextmanager
def refusing_failures() -> Iterator[None]:
    """An error of the traced function becomes a refusal."""
    try:
        yield
    except (ExplainedError, IndexError, MemoryError):
        raise
    except Exception as error:  # noqa: BLE001 - tensors do less than arrays, so it may be right
        cause = f"{type(error).__name__}: {''.join(str(error).strip().splitlines()[:1])}"
        refusal = UnsupportedError(f"numba-fused cannot trace this ({cause}): use another backend")
        refusal.what = f"code that fails when it is traced ({cause})"
        raise refusal.with_traceback(error.__traceback__) from None
