"""A smooth function in the place of a surrogate rule, on which AD and differences must agree."""

import math
from typing import Any

from gradmark.problems.definition import Function
from gradmark.problems.inputs import trees
from gradmark.problems.types import Array, Namespace

# Rounded values tie with each other, and lie on the kinks of abs, relu or a clamp.
SHIFT = 0.03


def stand_in(xp: Namespace, call: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """About the value of the call, which then moves in proportion to its arguments."""
    given = trees.leaves((args, kwargs))
    held = [xp.stop_gradient(leaf) if _is_float(leaf) else leaf for leaf in given]
    changes = [leaf - still for leaf, still in zip(given, held, strict=True) if _is_float(leaf)]
    held_args, held_kwargs = trees.rebuild((args, kwargs), held)

    def moved(output: Any) -> Any:
        if not _is_float(output):
            return output
        shifted = _off_the_kinks(xp, output, [*filter(_is_float, held)])
        return shifted + sum(_spread(xp, each, output.shape) for each in changes)

    return trees.map_leaves(moved, call(*held_args, **held_kwargs))


def _off_the_kinks(xp: Namespace, output: Array, arguments: list[Array]) -> Any:
    """Each entry shrinks by a share of its own, and a zero rises."""
    if not (size := math.prod(output.shape)):
        return output
    # With the arguments in it, the shares differ from one call to the next too.
    phase = xp.reshape(xp.arange(size), tuple(output.shape))
    phase = phase + sum(_spread(xp, 100 * each, output.shape) for each in arguments)
    share = SHIFT * (1 + 2 / 3 * xp.sin(phase))
    largest = xp.max(xp.abs(output))
    scale = xp.where(largest > 0, largest, 1.0)
    return xp.where(output == 0, share * scale, (1 - share) * output)


def _spread(xp: Namespace, change: Array, shape: tuple[int, ...]) -> Any:
    """Every entry of the change reaches an entry of the result, and the other way round."""
    if tuple(change.shape) == tuple(shape):
        return change
    have, wanted = math.prod(change.shape), math.prod(shape)
    if not (have and wanted):
        return 0.0
    places = xp.arange(max(have, wanted))
    entries = xp.take(xp.reshape(change, (have,)), places % have, axis=0)
    return xp.reshape(xp.scatter_add(xp.zeros(wanted), places % wanted, entries), tuple(shape))


def _is_float(leaf: Any) -> bool:
    return hasattr(leaf, "shape") and "float" in str(getattr(leaf, "dtype", ""))
