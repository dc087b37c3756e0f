"""The compiler's seeded random programs keep their values and gradients in translation."""

from functools import partial

import numpy as np
import pytest
import random_loops
import random_losses
import test_rolling_random as unrolled
from translations import adapter_of, assert_alike, run_on, translated, value_and_gradient

from gradmark.backends.fused.xp import XP
from gradmark.compiler.arrays import control

pytestmark = pytest.mark.usefixtures("default_dtypes")


def seeds(quick, slow):
    ranges = [range(quick), pytest.param(range(quick, slow), marks=pytest.mark.slow)]
    return pytest.mark.parametrize("seeds", ranges)


class AsAFrontEnd(random_loops.OnTensors):
    """No front end makes a scan that stops early."""

    def repeat(self, body, first, count, most):
        return control.while_loop(lambda step, _: (step < count) & (step < most), body, first)


@seeds(20, 150)
def test_losses(seeds):
    adapter = adapter_of("autograd-reverse")
    for seed in seeds:
        text, loss = random_losses.random_loss(seed)
        arrays = random_losses.random_inputs(seed, [1, 5, 9][seed % 3])
        found = run_on("torch-reverse", translated(partial(loss, XP), arrays, "xp"), arrays)
        assert_alike(found, value_and_gradient(adapter, partial(loss, adapter.xp), arrays), text)


@seeds(6, 60)
def test_loops_branches_and_updates(seeds):
    adapter = adapter_of("autograd-reverse")
    for seed in seeds:
        arrays = random_loops.random_inputs(seed)
        ours, theirs = (
            partial(random_loops.random_loss, on, seed)
            for on in (AsAFrontEnd(), random_loops.OnAutograd())
        )
        found = run_on("autograd-reverse", translated(ours, arrays, "xp"), arrays)
        assert_alike(found, value_and_gradient(adapter, theirs, arrays), f"seed {seed}")


@seeds(3, 30)
def test_python_loops(seeds):
    for seed in seeds:
        loss = unrolled.random_loss(seed)
        arrays, direction = map(unrolled.random_arrays, (seed, seed + 1))
        moved = (x + unrolled.TINY * 1j * d for x, d in zip(arrays, direction, strict=True))
        exact = loss(unrolled.ON_COMPLEX, *moved)
        translation = translated(partial(loss, unrolled.ON_TENSORS), arrays, "xp")
        value, *gradients = run_on("autograd-reverse", translation, arrays)
        slope = sum(map(np.vdot, gradients, direction))
        np.testing.assert_allclose([value, slope], [exact.real, exact.imag / unrolled.TINY], 1e-7)
