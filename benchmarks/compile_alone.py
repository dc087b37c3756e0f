"""The main job's compile times, against those of each cell in a new interpreter of its own."""

from contextlib import closing

from support import TINY, bench_json, print_table

from gradmark import runs
from gradmark.diagnostics.units import seconds_text
from gradmark.measuring import Setup
from gradmark.measuring.config import MeasureConfig
from gradmark.plan.selection import Selection
from gradmark.processes.launcher import Launcher

COMPILERS = ["jax-reverse"]
COMPILERS += [] if TINY else ["jax-rule", "jax-forward", "numba-rule", "torch-compile"]
REPEATS = 1 if TINY else 3


def alone(backend: str) -> float:
    with closing(Launcher(forks=False)) as launcher:
        setup = Setup(MeasureConfig(max_rounds_s=0), launcher)
        request = runs.RunRequest(Selection(["trimap"], [backend]), setup=setup)
        return runs.measure_alone(request, *runs.planned_cells(request)).compile_s


def main() -> None:
    times: dict[str, list[tuple[float, float]]] = {backend: [] for backend in COMPILERS}
    for _ in range(REPEATS):
        job = ["run", "--problem", "trimap", "--backend", COMPILERS[0] if TINY else "all"]
        for cell in bench_json(*job)["cells"]:
            if cell["backend"] in times:
                times[cell["backend"]].append((cell["compile_s"], alone(cell["backend"])))
    least = {name: [*map(min, zip(*pairs, strict=True))] for name, pairs in times.items()}
    print_table(
        ["backend", "in the main job", "alone", "difference"],
        [[name, *map(seconds_text, s), f"{s[0] / s[1] - 1:+.0%}"] for name, s in least.items()],
    )


if __name__ == "__main__":
    main()
