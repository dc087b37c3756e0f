"""TriMap at a million points on a GPU, in one process.

`bench run` can do it too, but spends minutes on the reference, which runs on the CPU. Here the
cells are checked against each other. With --tiny it runs on the CPU.
"""

import os

import numpy as np
from support import ARGUMENTS, TINY, interleaved, print_table

from gradmark.backends.adapter import load_adapter
from gradmark.backends.catalogue import BACKENDS
from gradmark.backends.operators import make_operation
from gradmark.backends.settings import Settings
from gradmark.diagnostics.units import seconds_text
from gradmark.problems.inputs.values import InputValues
from gradmark.problems.trimap import trimap

DEVICE, RULE, POINTS = ("cpu", "fused", "100") if TINY else ("cuda", "on_cuda", "1000000")
AUTOMATIC = ["jax-reverse"] if TINY else ["jax-reverse", "torch-reverse", "torch-compile"]
CELLS = {"numba-rule": RULE} | dict.fromkeys(AUTOMATIC, "trimap")


def main(n: str = POINTS) -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    point = InputValues.make(trimap, {"data": "swiss-roll", "n": int(n)}, 0, "float32")
    calls, gradients = [], []
    for backend, variant in CELLS.items():
        is_rule = variant == RULE  # it gets a caching allocator, as the others have
        adapter = load_adapter(
            Settings(BACKENDS[backend], "float32", device=DEVICE, patched=is_rule)
        )
        operation = make_operation(adapter, trimap.implementation(variant), point, "gradient")
        calls.append(operation.bind(operation.signature.put(point)))
        gradients += operation.read(calls[-1]()).derivative
    gaps = [np.linalg.norm(each - gradients[0]) / np.linalg.norm(each) for each in gradients]
    times = interleaved(calls)
    rows = zip(CELLS, times, gaps, strict=True)
    print_table(
        ["backend", "time", "× the rule's", "gradient's gap to the rule's"],
        [[name, seconds_text(s), f"{s / times[0]:.2f}", f"{gap:.0e}"] for name, s, gap in rows],
    )


if __name__ == "__main__":
    main(*ARGUMENTS)
