"""Ways to get a generated kernel. Only these know the generator's insides, and no test needs to."""

import runpy
import textwrap

import jax
import jax.numpy as jnp
import numpy as np

from gradmark.backends.fused.xp import XP
from gradmark.backends.jax import xp as jax_xp
from gradmark.compiler.compiling import Fused


def _fused(f, variables, dtype, written_in):
    xp = jax_xp.make(dtype) if written_in == "jax" else XP
    return Fused(lambda *arrays: f(xp, *arrays), variables, dtype, written_in)


def values(functions, *arrays, dtype="float64", written_in="xp"):
    """Of each `function(xp, *arrays)`, from one kernel."""

    def all_of(xp, *given):
        return [function(xp, *given) for function in functions]

    with jax.enable_x64(dtype == "float64"):
        return _fused(all_of, 0, dtype, written_in)(*arrays)[0]


def value_and_grad(loss, *arrays, dtype="float64", written_in="xp"):
    """As `numba-fused` computes them, for the first array."""
    with jax.enable_x64(dtype == "float64"):
        [value], [gradient] = _fused(lambda *given: [loss(*given)], 1, dtype, written_in)(*arrays)
    return value, gradient


def by_jax(loss, *arrays, dtype="float64"):
    with jax.enable_x64(dtype == "float64"):
        given = [*map(jnp.asarray, arrays)]
        found = jax.value_and_grad(loss, 1)(jax_xp.make(dtype), *given)
        return tuple(map(np.asarray, found))


def kernel_of_a_file(loss, *arrays, written_in="xp"):
    """What `bench derive` would write for these arrays, without the time that its check takes."""
    with jax.enable_x64(True):
        fused = _fused(lambda *given: [loss(*given)], 1, "float64", written_in)
        generated = fused.for_a_file(arrays, [f"array {at}" for at in range(len(arrays))])

    def evaluate(*others):
        [value], [gradient] = generated.evaluate(*others)
        return value, gradient

    return evaluate


DERIVE = "derive --problem p.py --out rule.py --backend numpy-rule --quick"  # it times no rival


def derived_file(project, source, options=""):
    """The names in the file that `bench derive` writes for a problem."""
    project.write("p.py", "import gradmark\n", textwrap.dedent(source))
    project.bench(f"{DERIVE} {options}")
    return runpy.run_path(str(project.folder / "rule.py"))
