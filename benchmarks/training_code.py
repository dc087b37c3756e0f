"""Other people's models through `gradmark.measure`, against a plain script; and the wait for it.

The plain calls are timed in this process, just before and just after gradmark's own run.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from statistics import median
from typing import Any

from support import ARGUMENTS, TINY, as_a_worker, interleaved, print_table

from gradmark.processes.cores import pin

Calls = dict[str, Callable[[], object]]  # by backend
SMALL_LOSS = """
import jax, jax.numpy as jnp
loss = lambda w, x: jnp.mean(jnp.logaddexp(0, -x @ w))
w, x = jnp.linspace(-1, 1, 20), jax.random.normal(jax.random.key(0), (100, 20))
"""
PLAIN = """
import timeit
step = jax.jit(jax.value_and_grad(loss))
step(w, x)
timeit.Timer(lambda: jax.block_until_ready(step(w, x))).autorange()
"""
QUICK = "import gradmark; gradmark.measure(loss, w, x, quick=True, progress=False)"


def torch_calls(f: Any, model: Any, *rest: Any) -> Calls:
    import torch

    def call(function: Any) -> None:
        model.zero_grad()
        function(model, *rest)[0].backward()

    compiled = torch.compile(f)
    return {"torch-reverse": lambda: call(f), "torch-compile": lambda: call(compiled)}


def jax_calls(f: Any, *args: Any, op: str = "gradient") -> Calls:
    import equinox as eqx
    import jax
    from flax import nnx

    def eager(*args: Any) -> Any:
        if op == "gradient":
            return eqx.filter_value_and_grad(f)(*args)
        return f(*args), [nnx.state(each) for each in args if isinstance(each, nnx.Pytree)]

    leaves, structure = jax.tree.flatten(args)
    arrays, static = eqx.partition(leaves, eqx.is_array)
    compiled = jax.jit(
        lambda arrays: jax.tree.leaves(eager(*structure.unflatten(eqx.combine(arrays, static))))
    )
    return {
        "jax-eager": lambda: jax.block_until_ready(eager(*args)),
        "jax-reverse": lambda: jax.block_until_ready(compiled(arrays)),
    }


def on_one_core(calls: Calls) -> list[float]:
    """As a worker is timed. Otherwise JAX overlaps a call's parts on a second core."""
    cores = sorted(os.sched_getaffinity(0))
    pin(os.getpid(), cores[-1:])
    seconds = interleaved([*calls.values()], 2.0)
    pin(os.getpid(), cores)
    return seconds


def model_rows(folder: str) -> Iterator[list[str]]:
    from real_models import jax_models, torch_models

    import gradmark

    models = [*torch_models.MODELS, *jax_models.MODELS]
    names = ["numpyro_density"] if TINY else ARGUMENTS or [each.__name__ for each in models]
    for model in (each for each in models if each.__name__ in names):
        f, args, options = model()
        calls = (torch_calls if model in torch_models.MODELS else jax_calls)(f, *args, **options)
        before = on_one_core(calls)
        out = f"{folder}/{model.__name__}.jsonl"
        run = gradmark.measure(f, *model()[1], out=out, progress=False, **options)
        after = on_one_core(calls)
        plain = dict(zip(calls, map(min, before, after), strict=True))
        for cell in run.cells:
            seconds, backend = cell.time_s or float("nan"), cell.identity.backend
            figures = f"{seconds * 1e3:.3g} ms", f"{seconds / plain[backend] - 1:+.0%}"
            yield [model.__name__, backend, f"{cell.status}, {cell.check}", *figures]


def waiting_row(folder: str) -> list[str]:
    def seconds(script: str) -> float:
        started = time.perf_counter()
        subprocess.run([sys.executable, "-c", SMALL_LOSS + script], cwd=folder, check=True)
        return time.perf_counter() - started

    pairs = [(seconds(PLAIN), seconds(QUICK)) for _ in range(1 if TINY else 5)]
    plain, quick = (median(each) for each in zip(*pairs, strict=True))
    return [f"{plain:.1f} s", f"{quick:.1f} s", f"{median(b / a for a, b in pairs):.1f}"]


if __name__ == "__main__":
    as_a_worker()
    with tempfile.TemporaryDirectory() as scratch:
        print_table(["plain script", "`quick=True`", "ratio"], [waiting_row(scratch)])
        print_table(["model", "backend", "check", "time", "against plain"], model_rows(scratch))
