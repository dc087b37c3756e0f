"""The embedding on a GPU. A thread takes one column of a short run of tokens, and merges
repeats of an index before it makes an atomic addition."""

from numba import cuda, float32

from gradmark.problems.kernels import gpu
from gradmark.problems.types import Array

RUN = 8


@cuda.jit(fastmath=True)
def _add_runs(table: Array, index: Array, upstream: Array, loss: Array, gradient: Array) -> None:
    run, d = divmod(cuda.grid(1), table.shape[1])
    total = held = float32(0)
    last = min(RUN * (run + 1), index.size)
    for token in range(RUN * run, last):
        row = index.flat[token]
        held += upstream.flat[token * table.shape[1] + d]
        if token + 1 == last or index.flat[token + 1] != row:
            cuda.atomic.add(gradient, (row, d), held)
            total += held * table[row, d]
            held = float32(0)
    of_block = gpu.block_sum(total)
    if cuda.threadIdx.x == 0:
        cuda.atomic.add(loss, 0, of_block)


def loss_and_gradient(table: Array, index: Array, upstream: Array) -> tuple[Array, Array]:
    loss, gradient = gpu.results_like(table)
    launch = _add_runs[gpu.blocks_for(-(-index.size // RUN) * table.shape[1]), gpu.THREADS]
    launch(table, index, upstream, loss, gradient)
    return loss, gradient
