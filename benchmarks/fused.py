"""The generated kernels against the compiled AD backends and the hand-written rules, in float32."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from support import ARGUMENTS, TINY, bench_json, print_table

from gradmark.reports.text.units import bytes_text, seconds_text

LOSSES = Path(__file__).with_name("fused_losses.py")
JOBS = {
    **{name: [name] for name in ("trimap", "embedding", "contraction", "mixture", "gmm")},
    "trimap, large": ["trimap", "--size", "large"],
    **{name: [f"{LOSSES}:{name}"] for name in ("springs", "factorisation", "all_pairs")},
}
RIVALS = ["autograd-reverse"] if TINY else ["jax-reverse", "torch-compile"]


def cells_of(job: list[str], *options: str) -> list[dict[str, Any]]:
    cells = bench_json("run", "--problem", *job, "--dtype", "float32", *options)["cells"]
    return sorted((cell for cell in cells if cell["status"] == "ok"), key=lambda it: it["time_s"])


def rows() -> Iterator[list[str]]:
    jobs = {"springs": [*JOBS["springs"], "--size", "tiny"]} if TINY else JOBS
    for name in ARGUMENTS or jobs:
        cells = cells_of(jobs[name], "--backend", ",".join(["numba", *RIVALS]))
        fused, rival, rule = (
            next((cell for cell in cells if cell["backend"] in backends), {})
            for backends in (["numba-fused"], RIVALS, ["numba-rule"])
        )
        yield [
            name,
            seconds_text(fused["time_s"]),
            f"{rival['time_s'] / fused['time_s']:.1f}×, against {rival['backend']}",
            f"{fused['time_s'] / rule['time_s']:.2f}×" if rule else "–",
            bytes_text(fused["peak_bytes"]),
            seconds_text(fused["compile_s"], 2),
        ]


if __name__ == "__main__":
    print_table(["problem", "time", "speed-up", "÷ hand rule", "memory", "compile"], rows())
    if not (TINY or ARGUMENTS):
        both = cells_of(JOBS["trimap, large"], "--backend", "numba-fused", "--threads", "1,2")
        times = {cell["threads"]: cell["time_s"] for cell in both}
        print(f"On large trimap, two threads are {times[1] / times[2]:.2f}× as fast as one.")
