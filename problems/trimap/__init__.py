"""TriMap's triplet loss (Amid and Warmuth, arXiv:1910.00204): gathers forward, scatters back."""

from typing import Annotated, Any, Literal

from numpy.random import Generator

from gradmark.problems.definition import Function, Inputs, problem
from gradmark.problems.errors import require_at_least
from gradmark.problems.kernels.lazy import LazyModule
from gradmark.problems.markers import OrFile
from gradmark.problems.types import Array, Namespace

kernels = LazyModule("gradmark.problems.trimap.kernels")
cuda = LazyModule("gradmark.problems.trimap.cuda")

EARLY_STEPS = 250  # with less momentum


def inputs(
    rng: Generator,
    data: Annotated[Literal["digits", "swiss-roll"], OrFile(unsets=("n",))] = "digits",
    label: str | int | None = None,
    n: int | None = 300,
    dim: int = 2,
    inliers: int = 12,
    outliers: int = 4,
    random: int = 3,
    iterations: int = 400,
) -> Inputs:
    # Imported here because scikit-learn takes a second, and only one worker makes inputs.
    from gradmark.problems.trimap import datasets, triplets

    require_at_least(1, dim=dim, inliers=inliers, outliers=outliers, iterations=iterations)
    require_at_least(0, random=random)
    raw, labels = datasets.sample(rng, data, label, n, triplets.fewest_points(inliers))
    points = triplets.normalise(raw)
    (i, j, k), weights = triplets.draw(rng, points, inliers, outliers, random)
    for_the_job = {"iterations": iterations, "points": raw, "labels": labels}
    scores = triplets.principal_scores(rng, points, dim)
    return {"Y": scores, "i": i, "j": j, "k": k, "w": weights, **for_the_job}


@problem(
    inputs,
    wrt="Y",
    sizes={"tiny": {"n": 30}, "large": {"data": "swiss-roll", "n": 70_000}},
)
def trimap(xp: Namespace, Y: Array, i: Array, j: Array, k: Array, w: Array) -> Array:
    """TriMap's loss on real triplets: point i should lie nearer to j than to k."""
    anchor = xp.take(Y, i, axis=0)
    near = anchor - xp.take(Y, j, axis=0)
    far = anchor - xp.take(Y, k, axis=0)
    a = 1 + xp.sum(near * near, axis=1)
    b = 1 + xp.sum(far * far, axis=1)
    return xp.mean(w * a / (a + b))


@trimap.rule
def by_hand(xp: Namespace, Y: Array, i: Array, j: Array, k: Array, w: Array) -> tuple[Array, Array]:
    anchor = xp.take(Y, i, axis=0)
    near = anchor - xp.take(Y, j, axis=0)
    far = anchor - xp.take(Y, k, axis=0)
    a = 1 + xp.sum(near * near, axis=1)
    b = 1 + xp.sum(far * far, axis=1)
    total = a + b
    share = w / total
    c = (2 / len(w)) * share / total
    pull = (-c * b)[:, None] * near
    push = (c * a)[:, None] * far
    gradient = xp.scatter_add(xp.zeros_like(Y), i, -(pull + push))
    gradient = xp.scatter_add(gradient, j, pull)
    return xp.mean(share * a), xp.scatter_add(gradient, k, push)


@trimap.rule(using="numba")
def fused(Y: Array, i: Array, j: Array, k: Array, w: Array) -> Array:
    return kernels.loss_and_gradient(Y, i, j, k, w)


@trimap.rule(using="numba", device="cuda")
def on_cuda(Y: Array, i: Array, j: Array, k: Array, w: Array) -> Array:
    return cuda.loss_and_gradient(Y, i, j, k, w)


@trimap.rule(using="numba", op="value")
def fused_value(Y: Array, i: Array, j: Array, k: Array, w: Array) -> Array:
    return kernels.loss(Y, i, j, k, w)


@trimap.workload
def embed(
    xp: Namespace, value_and_grad: Function, Y: Array, w: Array, iterations: int
) -> dict[str, Any]:
    """The authors' optimiser: Nesterov momentum, with a gain for each coordinate."""
    Y, velocity, gain = 0.01 * Y, xp.zeros_like(Y), xp.ones_like(Y)
    rate, losses = 0.05 * len(w), []
    for step in range(iterations):
        momentum = 0.5 if step < EARLY_STEPS else 0.8
        loss, gradient = value_and_grad(Y=Y + momentum * velocity)
        descending = xp.sign(velocity) != xp.sign(gradient)
        gain = xp.where(descending, gain + 0.2, xp.maximum(0.8 * gain, 0.01))
        velocity = momentum * velocity - rate * gain * gradient
        Y = Y + velocity
        losses.append(loss)
    return {"loss": value_and_grad(Y=Y)[0], "embedding": Y, "losses": losses}


@trimap.score
def judge(embedding: Array, points: Array, labels: Array) -> dict[str, Any]:
    from gradmark.problems.trimap import scores

    return {
        "global_score": scores.global_score(embedding, points),
        "accuracy": None if labels is None else scores.neighbour_accuracy(embedding, labels),
        "labels": labels,
    }


@trimap.cost
def least(Y: Array, w: Array) -> dict[str, int]:
    """With indices of four bytes, as JAX has them in float32."""
    return {
        "flops": len(w) * (12 * Y.shape[1] + 8),
        "bytes": 2 * Y.nbytes + w.nbytes + 3 * 4 * len(w),
    }
