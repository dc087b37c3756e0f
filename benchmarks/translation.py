"""The time of a translated gradient, as a multiple of the same function's on the target itself.

Each problem is written with `xp`, so it is JAX's code on JAX's `xp` and PyTorch's on PyTorch's.
That code is translated, and raced against the problem on the target's own `xp`. Give problems'
names to measure only those, and --source to see their translations.
"""

import argparse
import importlib
from collections.abc import Callable
from functools import cache

import fused_losses
import numpy as np
from support import TINY, as_a_worker, interleaved, print_table

from gradmark.backends.adapter import Adapter, load_adapter
from gradmark.backends.catalogue import BACKENDS
from gradmark.backends.errors import UnsupportedError
from gradmark.backends.operators.arguments import Signature
from gradmark.backends.settings import Settings
from gradmark.backends.translation.translating import translate
from gradmark.problems.catalogue import BUILT_IN
from gradmark.problems.definition import Problem
from gradmark.problems.inputs.values import InputValues

DTYPE = "float64"
SOURCES = {"jax": "jax-reverse", "torch": "torch-reverse"}
ROUTES = ["jax:torch-reverse", "torch:jax-reverse", "jax:autograd-reverse"]
LOSSES = {name: it for name, it in vars(fused_losses).items() if isinstance(it, Problem)}
PROBLEMS = "trimap gemm contraction embedding mixture gmm kalman hmm ode lse llsq lstm kmeans"


def problem_named(name: str) -> Problem:
    if name in LOSSES:
        return LOSSES[name]
    members = vars(importlib.import_module(BUILT_IN[name])).values()
    return next(it for it in members if isinstance(it, Problem) and it.name == name)


@cache
def adapter_of(backend: str) -> Adapter:
    return load_adapter(Settings(BACKENDS[backend], DTYPE))


def waited_for(adapter: Adapter, call: Callable[[], object]) -> Callable[[], object]:
    return lambda: adapter.wait(call())


def multiple(problem: Problem, point: InputValues, route: str, options: argparse.Namespace) -> str:
    framework, backend = route.split(":")
    source, target = adapter_of(SOURCES[framework]), adapter_of(backend)
    original = Signature(source, problem.definition, point)
    objective, count = original.objective(), len(point.variables)
    try:
        translation = translate(
            lambda *arrays: [objective(arrays[:count], arrays[count:])],
            original.arrays(point.inputs),
            count,
            DTYPE,
            framework,
        )
        program = translation.on(target)
    except UnsupportedError as error:
        return f"refused: {error.what}"
    if options.source:
        print(translation.source_on(target))

    own = Signature(target, problem.definition, point)
    given = own.put(point)
    calls = [
        waited_for(target, target.gradient(each)(given.variables, given.constants))
        for each in (own.objective(), lambda variables, rest: program(*variables, *rest)[0])
    ]
    (_, wanted), (_, found) = (call() for call in calls)
    for theirs, ours in zip(map(target.get, wanted), map(target.get, found), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-6, 1e-6 * np.abs(theirs).max())
    own_s, translated_s = interleaved(calls, options.seconds)
    return f"{translated_s / own_s:.2f}"


def row(name: str, options: argparse.Namespace) -> list[str]:
    problem = problem_named(name)
    point = InputValues.make(problem, problem.sizes.get("tiny", {}) if TINY else {}, 0, DTYPE)
    return [name, *(multiple(problem, point, route, options) for route in options.routes)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*")
    parser.add_argument("--routes", nargs="+", default=ROUTES, metavar="FRAMEWORK:BACKEND")
    parser.add_argument("--seconds", type=float, default=2.0, help="for each race")
    parser.add_argument("--source", action="store_true")
    parser.add_argument("--tiny", action="store_true")
    options = parser.parse_args()
    names = options.problems or (["trimap"] if TINY else [*PROBLEMS.split(), *LOSSES])
    headings = [route.replace(":", " to ") for route in options.routes]
    print_table(["problem", *headings], (row(name, options) for name in names))


if __name__ == "__main__":
    as_a_worker()
    main()
