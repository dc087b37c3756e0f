"""NumPyro's NUTS with and without `gradmark.accelerate`, by this script's own stopwatch.

    python benchmarks/accelerated_nuts.py FOLDER [--models garch np_hlogit] [--parts steps cold]

FOLDER holds files of posteriordb, each named for its data set: data/NAME.json, the reference's
means/NAME.json, and stan/NAME.stan. The last two may be missing. Without a folder only np_hlogit
runs, whose data are synthetic. The parts are:

    steps      the time of a leapfrog step, with both samplers going on from the same adapted state
    gradients  the time of a gradient in a compiled loop, and Stan's if `stanli` is installed
    cold       a whole job in a new process with an empty cache, `accelerate` and its import too
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import jax
import numpy as np
import numpyro
from accelerated_nuts_models import POSTERIORS, logistic, logistic_data
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS, init_to_median, init_to_uniform
from numpyro.infer.util import initialize_model

SYNTHETIC = "np_hlogit"
TINY = "--tiny" in sys.argv
DRAWS = 10 if TINY else 1000  # of a cold job, and as many of warm-up
BATCH, WARM_UP_BATCHES = (2, 2) if TINY else (50, 6)  # draws that are timed together
GRADIENTS = 2 if TINY else 200  # that are timed together
Row = list[object]


class Posterior:
    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.folder = name, folder
        self.strategy = init_to_median if name == "hudson_lynx_hare" else init_to_uniform
        if name == SYNTHETIC:
            self.model, self.data = logistic, logistic_data(200 if TINY else 5000)
        else:
            fields = json.loads(self.file("data", "json").read_text())
            self.model = POSTERIORS[name]
            self.data = {k: np.array(v) if isinstance(v, list) else v for k, v in fields.items()}

    def file(self, kind: str, suffix: str) -> Path:
        return self.folder / kind / f"{self.name}.{suffix}"

    def plain(self) -> Any:
        return NUTS(self.model, init_strategy=self.strategy)

    def accelerated(self) -> Any:
        import gradmark

        return gradmark.accelerate(self.plain(), self.data)


def least_times(calls: list[Callable[[], object]]) -> list[float]:
    from support import interleaved  # which imports gradmark, as a plain cold job must not

    return interleaved([lambda call=call: jax.block_until_ready(call()) for call in calls], 2)


def batch_of(kernel: Any, data: Any) -> Any:
    """From a state to a later one, and the number of leapfrog steps between them."""

    def draw(state: Any, _: None) -> tuple[Any, Any]:
        state = kernel.sample(state, (data,), {})
        return state, state.num_steps

    return jax.jit(lambda state: jax.lax.scan(draw, state, length=BATCH))


def steps(posteriors: list[Posterior]) -> Iterator[Row]:
    yield ["model", "NumPyro's step", "accelerated", "gain", "left as it is"]
    gains = {}
    for it in posteriors:
        kernels = it.plain(), it.accelerated()
        for kernel in kernels:
            state = kernel.init(jax.random.key(0), BATCH * WARM_UP_BATCHES, None, (it.data,), {})
        batches = [batch_of(kernel, it.data) for kernel in kernels]
        for _ in range(WARM_UP_BATCHES):
            state, _ = batches[1](state)
        counts = [int(batch(state)[1].sum()) for batch in batches]
        plain_s, fast_s = np.divide(least_times([partial(f, state) for f in batches]), counts)
        gains[it.name], report = plain_s / fast_s, kernels[1].report
        reason = "" if report.accelerated else report.reason
        yield [it.name, micro(plain_s), micro(fast_s), f"{gains[it.name]:.2f}×", reason]
    if gains.keys() >= POSTERIORS.keys():
        mean = geometric_mean(gains[name] for name in POSTERIORS)
        yield ["geometric mean of the six", "", "", f"{mean:.2f}×", ""]


def gradient_loop(potential: Any, start: Any) -> Callable[[], object]:
    """Each point depends on the last gradient, as in a sampler, but they hardly differ."""

    def step(z: Any, _: None) -> tuple[Any, Any]:
        value, gradient = jax.value_and_grad(potential)(z)
        return jax.tree.map(lambda x, slope: x - 1e-15 * slope, z, gradient), value

    return partial(jax.jit(lambda z: jax.lax.scan(step, z, length=GRADIENTS)), start)


def stan_loops(it: Posterior) -> list[Callable[[], object]]:
    """At a draw from the posterior; and for an empty model, which shows what Python adds."""
    if not (find_spec("stanli") and it.file("stan", "stan").exists()):
        return []
    import stanli

    def repeat(model: Any, point: Any) -> None:
        for _ in range(GRADIENTS):
            model.log_prob_grad(point)

    model = stanli.Model(stan_file=str(it.file("stan", "stan")), data=str(it.file("data", "json")))
    fit = model.sample(chains=1, warmup=100, samples=1, refresh=0)
    point = unconstrained(model, {name: fit[name][-1] for name in fit.variables})
    empty = stanli.Model(stan_code="parameters { real x; } model { target += x; }")
    return [partial(repeat, model, point), partial(repeat, empty, np.zeros(1))]


def unconstrained(model: Any, draw: dict[str, Any]) -> Any:
    """A draw lists the parameters and then what is computed of them, which Stan does not take."""
    for count in range(1, len(draw)):
        with suppress(ValueError):
            return model.unconstrain(dict([*draw.items()][:count]))
    return model.unconstrain(draw)


def gradients(posteriors: list[Posterior]) -> Iterator[Row]:
    import gradmark

    yield ["model", "JAX's gradient", "accelerated", "Stan's, by stanli"]
    for it in posteriors:
        start, potential, *_ = initialize_model(
            jax.random.key(0), it.model, init_strategy=it.strategy, model_args=(it.data,)
        )
        potentials = potential, gradmark.accelerate(potential, start.z)
        loops = [gradient_loop(each, start.z) for each in potentials] + stan_loops(it)
        plain_s, fast_s, *stan_s = np.divide(least_times(loops), GRADIENTS)
        stan = micro(stan_s[0] - stan_s[1]) if stan_s else ""
        yield [it.name, micro(plain_s), micro(fast_s), stan]


def job(it: Posterior, way: str) -> dict[str, float | None]:
    started = time.perf_counter()
    kernel = it.accelerated() if way == "accelerated" else it.plain()
    ready = time.perf_counter()
    mcmc = MCMC(kernel, num_warmup=DRAWS, num_samples=DRAWS, progress_bar=False)
    mcmc.run(jax.random.key(0), it.data)
    draws = jax.device_get(mcmc.get_samples())
    seconds = time.perf_counter() - started
    return {"seconds": seconds, "waiting": ready - started, "errors": largest_error(it, draws)}


def largest_error(it: Posterior, draws: dict[str, Any]) -> float | None:
    """Of a mean, in Monte Carlo errors: those of the draws and of the reference together."""
    if not it.file("means", "json").exists():
        return None
    reference, errors = json.loads(it.file("means", "json").read_text()), []
    fields = (reference[field] for field in ("names", "mean_value", "mcse_mean"))
    for name, mean, theirs in zip(*fields, strict=True):
        site, _, index = name.removesuffix("]").partition("[")
        x = draws[site][:, int(index) - 1] if index else draws[site]
        ours = x.std() / np.sqrt(effective_sample_size(x[None]))
        errors.append(float(abs(x.mean() - mean) / np.hypot(ours, theirs)))
    return max(errors)


def in_a_new_process(it: Posterior, way: str) -> dict[str, Any]:
    command = [sys.executable, __file__, str(it.folder), "--models", it.name, "--job", way]
    if TINY:
        command.append("--tiny")
    with tempfile.TemporaryDirectory() as cache:
        settings = {"GRADMARK_CACHE_DIR": cache, "JAX_ENABLE_COMPILATION_CACHE": "false"}
        return json.loads(subprocess.check_output(command, env=os.environ | settings))


def cold(posteriors: list[Posterior], rounds: int) -> Iterator[Row]:
    yield ["model", "NumPyro's job", "accelerated", "of it in accelerate", "gain", "errors off"]
    for it in posteriors:
        runs: dict[str, list[dict[str, Any]]] = {"plain": [], "accelerated": []}
        for turn in range(rounds):
            for way in sorted(runs, reverse=turn % 2 == 0):
                runs[way].append(in_a_new_process(it, way))
        plain, fast = (min(each, key=lambda run: run["seconds"]) for each in runs.values())
        times = [f"{s:.1f} s" for s in (plain["seconds"], fast["seconds"], fast["waiting"])]
        errors = "" if fast["errors"] is None else f"{fast['errors']:.1f}"
        yield [it.name, *times, f"{plain['seconds'] / fast['seconds']:.2f}×", errors]


def micro(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} µs"


def main() -> None:
    names, all_parts = [*POSTERIORS, SYNTHETIC], ["steps", "gradients", "cold"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--models", nargs="+", choices=names)
    parser.add_argument("--parts", nargs="+", choices=all_parts, default=all_parts)
    parser.add_argument("--rounds", type=int, default=1, help="of cold jobs; the least time counts")
    parser.add_argument("--tiny", action="store_true", help="only show that it runs")
    parser.add_argument("--job", choices=["plain", "accelerated"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    chosen = options.models or (names if options.folder else [SYNTHETIC])
    if not options.folder and chosen != [SYNTHETIC]:
        parser.error("those models need the folder with their data")
    numpyro.enable_x64()
    posteriors = [Posterior(name, options.folder or Path()) for name in chosen]
    if options.job:
        print(json.dumps(job(posteriors[0], options.job)))
        return
    from support import print_table

    parts = {"steps": steps, "gradients": gradients, "cold": partial(cold, rounds=options.rounds)}
    for part in options.parts:
        rows = parts[part](posteriors)
        print_table([*map(str, next(rows))], rows)


if __name__ == "__main__":
    main()
