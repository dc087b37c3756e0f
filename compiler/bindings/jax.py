"""A kernel as an operation of JAX's, which XLA calls with no Python and no GIL.

An executable holds no address. It owns the kernel's constants, as operands, and names the handler
by a digest of the kernel's code. So in another process it finds the same code or fails to load.
"""

import hashlib
import struct
import sys
import threading
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from gradmark.compiler.bindings.xla_handler import Conversion, xla_handler
from gradmark.compiler.bindings.xla_header import checked_abi_version
from gradmark.compiler.runtime.launching import Kernel

_HANDLER_VERSION = 1  # of the operands and the attribute that a handler takes
# XLA takes each name once and never forgets it, so the code stays for as long as the process. Each
# derived file has a copy of this module, and they all share this table of the code by its name.
_registering, _registered = vars(sys).setdefault("_gradmark_xla_targets", (threading.Lock(), {}))


def call(kernel: Kernel, arrays: Sequence[Any], threads: int | None = None) -> list[jax.Array]:
    """The kernel's outputs. The arrays may be tracers, but JAX cannot differentiate the call.

    By default the kernel may use as many threads as XLA's pool has. Without x64, it gets copies
    of any arrays that it takes in 64 bits, and its results are narrowed.
    """
    inputs = [_as_operand(*each) for each in zip(arrays, kernel.input_dtypes, strict=True)]
    scalars, shapes = kernel.sizes_for([each.shape for each in inputs])
    # As bytes, since JAX would narrow those of 64 bits.
    constants = [each.reshape(-1).view(np.uint8) for each in kernel.constants]
    results = [
        jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(dtype))
        for shape, dtype in zip(shapes, kernel.output_dtypes, strict=True)
    ]
    target = _target_for(kernel, _conversions_for(kernel, inputs, results))
    operation = jax.ffi.ffi_call(target, _varying_with(inputs, results), vmap_method="sequential")
    return [*operation(*inputs, *constants, ticket=struct.pack("q", threads or 0) + scalars)]


def _as_operand(given: Any, dtype: np.dtype[Any]) -> jax.Array:
    """Integers stay as they are, since only the handler can tell whether they fit."""
    array = jax.numpy.asarray(given)
    if dtype.kind == "f":
        return array.astype(jax.dtypes.canonicalize_dtype(dtype))
    if array.dtype != dtype and not {array.dtype.kind, dtype.kind} <= {"i", "u"}:
        raise TypeError(f"an input is {array.dtype}, where the loss was traced with {dtype}")
    return array


def _varying_with(inputs: Sequence[jax.Array], results: list[Any]) -> list[Any]:
    """In `shard_map`, a result's type must say that it differs between devices if an input does."""
    if not inputs or not jax.sharding.get_abstract_mesh().manual_axes:
        return results
    mixed = sum(jax.numpy.zeros_like(each, bool, shape=()) for each in inputs)
    return [jax.numpy.zeros_like(mixed, each.dtype, shape=each.shape) for each in results]


def _conversions_for(
    kernel: Kernel, inputs: Sequence[Any], results: Sequence[Any]
) -> list[Conversion]:
    found = []
    for at, (array, dtype) in enumerate(zip(inputs, kernel.input_dtypes, strict=True)):
        if array.dtype != dtype or dtype == np.uint64:  # whose numbers always need checking
            found.append(Conversion(at, array.dtype, dtype))
    first_output = len(inputs) + len(kernel.constants)
    for at, (result, dtype) in enumerate(zip(results, kernel.output_dtypes, strict=True)):
        if result.dtype != dtype:
            found.append(Conversion(first_output + at, result.dtype, dtype))
    return found


def _target_for(kernel: Kernel, conversions: Sequence[Conversion]) -> str:
    """The name by which XLA knows the kernel's handler."""
    version = checked_abi_version(jax.ffi.include_dir())
    counts = len(kernel.input_dtypes), len(kernel.constants), len(kernel.output_dtypes)
    described = repr((_HANDLER_VERSION, counts, conversions, kernel.failures)).encode()
    name = f"gradmark_{hashlib.sha256(described + kernel.object_code).hexdigest()[:32]}"
    with _registering:
        if name not in _registered:
            entry = kernel.entry
            handler = xla_handler(kernel, entry.address, conversions, version)
            jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler.address), platform="cpu")
            _registered[name] = handler, entry
    return name
