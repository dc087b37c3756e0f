"""Rules whose time, memory and first-call cost are known, measured by `bench run`."""

import functools
import time

import numpy as np

import gradmark
from gradmark.worker.meters import timing

SPIN_S = 0.002
ALLOCATIONS = {"allocates_256_KiB": 256 << 10, "allocates_64_MiB": 64 << 20}


@gradmark.problem(lambda rng: {"x": rng.normal(size=2)}, wrt="x")
def known(xp: object, x: np.ndarray) -> float:
    return x @ x


@known.rule(using="numpy")
def spins(x: np.ndarray) -> tuple[float, np.ndarray]:
    until = time.perf_counter() + SPIN_S
    result = x @ x, 2 * x
    while time.perf_counter() < until:
        pass
    return result


@functools.cache
def _set_up_once() -> None:
    time.sleep(1)


@known.rule(using="numpy")
def slow_first_call(x: np.ndarray) -> tuple[float, np.ndarray]:
    _set_up_once()
    return x @ x, 2 * x


def _allocating(size: int, x: np.ndarray) -> tuple[float, np.ndarray]:
    np.empty(size, np.uint8)
    return x @ x, 2 * x


for _name, _size in ALLOCATIONS.items():
    known.rule(using="numpy", name=_name)(functools.partial(_allocating, _size))


def main() -> None:
    from support import bench_json, print_table

    run = bench_json("run", "--problem", __file__, "--backend", "numpy-rule")
    cells = {cell["variant"]: cell for cell in run["cells"]}
    empty = min(timing.sample(functools.partial(int), 1e-7, 0.003).seconds for _ in range(100))
    spin, first = cells["spins"]["time_s"], cells["slow_first_call"]
    print_table(
        ["planted", "read"],
        [
            ["a spin of 2 ms", f"{spin * 1e3:.4f} ms ({spin / SPIN_S - 1:+.2%})"],
            *(
                [name.replace("_", " "), f"{cells[name]['peak_bytes'] - size:+,} bytes"]
                for name, size in ALLOCATIONS.items()
            ),
            [
                "1 s in the first call alone",
                f"`compile_s` {first['compile_s']:.4f} s, `time_s` {first['time_s'] * 1e6:.2f} µs",
            ],
            ["a call of nothing, through the timing loop", f"{empty * 1e9:.0f} ns"],
        ],
    )


if __name__ == "__main__":
    main()
