"""JAX on a GPU."""

from typing import final

import jax
import numpy as np

from gradmark.backends.errors import NoDeviceError
from gradmark.backends.parts.device import Device
from gradmark.backends.types import Call
from gradmark.diagnostics import Diagnostic
from gradmark.problems.types import Array


def start_cuda() -> None:
    # A callback runs on the CPU's backend, even in code for a GPU. The first is the default.
    jax.config.update("jax_platforms", "cuda,cpu")
    jax.config.update("jax_default_matmul_precision", "highest")  # no TF32, as in PyTorch
    try:
        jax.devices("cuda")
    except (RuntimeError, AssertionError) as error:
        if message := str(error).partition("\n")[0]:
            raise NoDeviceError(Diagnostic("jax-finds-no-gpu", message=message)) from None
        raise NoDeviceError(Diagnostic("jax-has-no-cuda")) from None


@final
class JaxDevice(Device):
    def holds(self, array: Array) -> bool:
        return isinstance(array, jax.Array) and all(d.platform == "gpu" for d in array.devices())

    def peak_of(self, call: Call) -> int | None:
        """Its peak cannot be reset, so ballast first raises what is in use to that."""
        stats = jax.devices()[0].memory_stats
        if not (found := stats()):
            return None
        ballast = []
        while (gap := found["peak_bytes_in_use"] - found["bytes_in_use"]) > 0:
            ballast.append(jax.block_until_ready(jax.device_put(np.zeros(gap, np.uint8))))
            found = stats()
        call()
        return int(stats()["peak_bytes_in_use"] - found["bytes_in_use"])
