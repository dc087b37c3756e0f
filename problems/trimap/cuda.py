"""TriMap on a GPU, where atomic additions are the cost.

A thread takes one coordinate of a short run of triplets. It holds the sums of i and j in registers
for as long as they repeat. Its neighbours take the other coordinates, so the additions to one point
reach memory as one request.
"""

from numba import cuda, float32

from gradmark.problems.kernels import gpu
from gradmark.problems.types import Array

RUN = 8


@cuda.jit(fastmath=True)
def _add_runs(
    Y: Array, i: Array, j: Array, k: Array, w: Array, factor: float, loss: Array, gradient: Array
) -> None:
    run, d = divmod(cuda.grid(1), Y.shape[1])
    zero, one = float32(0), float32(1)  # a plain literal would widen float32 to float64
    total = on_anchor = on_near = zero
    last = min(RUN * (run + 1), len(w))
    for t in range(RUN * run, last):
        anchor, near, far = i[t], j[t], k[t]
        a = b = one
        for axis in range(Y.shape[1]):
            to_near, to_far = Y[anchor, axis] - Y[near, axis], Y[anchor, axis] - Y[far, axis]
            a += to_near * to_near
            b += to_far * to_far
        share = w[t] / (a + b)
        total += share * a
        c = factor * share / (a + b)
        pull, push = c * b * (Y[near, d] - Y[anchor, d]), c * a * (Y[anchor, d] - Y[far, d])
        on_near += pull
        on_anchor -= pull + push
        cuda.atomic.add(gradient, (far, d), push)
        if t + 1 == last or j[t + 1] != near:
            cuda.atomic.add(gradient, (near, d), on_near)
            on_near = zero
        if t + 1 == last or i[t + 1] != anchor:
            cuda.atomic.add(gradient, (anchor, d), on_anchor)
            on_anchor = zero
    of_block = gpu.block_sum(total if d == 0 else zero)
    if cuda.threadIdx.x == 0:
        cuda.atomic.add(loss, 0, of_block / len(w))


def loss_and_gradient(Y: Array, i: Array, j: Array, k: Array, w: Array) -> tuple[Array, Array]:
    loss, gradient = gpu.results_like(Y)
    launch = _add_runs[gpu.blocks_for(-(-len(w) // RUN) * Y.shape[1]), gpu.THREADS]
    launch(Y, i, j, k, w, Y.dtype.type(2 / len(w)), loss, gradient)
    return loss, gradient
