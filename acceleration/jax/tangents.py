"""The derivatives that JAX takes of the original, where a kernel has none."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from gradmark.acceleration.jax.engines import Flat


def moving_positions(tangents: Sequence[Any]) -> tuple[int, ...]:
    return tuple(
        at
        for at, it in enumerate(tangents)
        if not isinstance(it, ad.Zero) and jax.typeof(it).dtype != jax.dtypes.float0
    )


def zero_for(x: Any) -> Any:
    return ad.Zero(jax.typeof(x).to_tangent_aval())


def jvp(f: Flat, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """As a primitive's rule takes and gives them, with symbolic zeros."""
    moving = moving_positions(tangents)
    outputs, found = jax.jvp(
        partial(_of_some, f, primals, moving),
        [primals[at] for at in moving],
        [tangents[at] for at in moving],
    )
    pairs = zip(outputs, found, strict=True)
    return outputs, [tangent if _is_inexact(x) else zero_for(x) for x, tangent in pairs]


def deferred_tangents(
    f: Flat, outputs: Sequence[Any], primals: Sequence[Any], tangents: Sequence[Any]
) -> list[Any]:
    """Of `f`, which has given the `outputs`. It is not even traced unless they are used."""
    floats = [at for at, x in enumerate(outputs) if _is_inexact(x)]
    found = [*map(zero_for, outputs)]
    if floats:
        moving = moving_positions(tangents)
        deferred = tangents_p.bind(
            *primals,
            *(tangents[at] for at in moving),
            f=partial(_some_outputs, f, floats),
            moving=moving,
            avals=tuple(found[at].aval for at in floats),
        )
        for at, tangent in zip(floats, deferred, strict=True):
            found[at] = tangent
    return found


def _is_inexact(x: Any) -> bool:
    return bool(jax.numpy.issubdtype(jax.typeof(x).dtype, np.inexact))


def _of_some(f: Flat, primals: Sequence[Any], moving: Sequence[int], *moved: Any) -> list[Any]:
    replaced = dict(zip(moving, moved, strict=True))
    return [*f(*(replaced.get(at, x) for at, x in enumerate(primals)))]


def _some_outputs(f: Flat, positions: Sequence[int], *arrays: Any) -> list[Any]:
    outputs = f(*arrays)
    return [outputs[at] for at in positions]


def _forward(*operands: Any, f: Flat, moving: Sequence[int], avals: Any) -> Any:
    primals, tangents = operands[: -len(moving)], operands[-len(moving) :]
    point = tuple(primals[at] for at in moving)
    return jax.jvp(partial(_of_some, f, primals, moving), point, tangents)[1]


def _backward(
    cotangents: Sequence[Any], *operands: Any, f: Flat, moving: Sequence[int], avals: Any
) -> list[Any]:
    primals, tangents = operands[: -len(moving)], operands[-len(moving) :]
    used = moving_positions(cotangents)
    if not used:
        return [None for _ in operands]
    of_moving = partial(_of_some, partial(_some_outputs, f, used), primals, moving)
    _, pull_back = jax.vjp(of_moving, *(primals[at] for at in moving))
    pairs = zip(tangents, pull_back([cotangents[at] for at in used]), strict=True)
    pulled = [found if ad.is_undefined_primal(given) else None for given, found in pairs]
    return [*(None for _ in primals), *pulled]


def _differentiated(primals: Sequence[Any], tangents: Sequence[Any], **options: Any) -> Any:
    return jvp(partial(_forward, **options), primals, tangents)


def _batched(operands: Sequence[Any], axes: Sequence[int | None], **options: Any) -> Any:
    results = jax.vmap(partial(_forward, **options), tuple(axes))(*operands)
    return results, [0 for _ in results]


# Its operands are the inputs of `f`, and then the tangents of those that are `moving`.
tangents_p = core.Primitive("gradmark_tangents")
tangents_p.multiple_results = True
tangents_p.def_impl(_forward)
tangents_p.def_abstract_eval(lambda *_, f, moving, avals: avals)
mlir.register_lowering(tangents_p, mlir.lower_fun(_forward))
ad.primitive_jvps[tangents_p] = _differentiated
ad.primitive_transposes[tangents_p] = _backward
batching.primitive_batchers[tangents_p] = _batched
