"""Seven problems written straight for CasADi, without gradmark.

Small steps are `SX` functions that an `MX` graph calls, and indices are a part of the graph. Each
function is compiled as C by `jit`, and called through its buffer. CasADi is column-major, so it
reads a NumPy matrix as its transpose.
"""

import math
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import casadi as ca
import numpy as np

Inputs = dict[str, Any]
Call = Callable[[], tuple[np.ndarray, list[np.ndarray]]]


def symbols(inputs: Inputs, names: str) -> dict[str, ca.MX]:
    """Each has its array's last axis as its rows."""
    shapes = {name: inputs[name].shape for name in names.split()}
    return {name: ca.MX.sym(name, it[-1], math.prod(it[:-1])) for name, it in shapes.items()}


def with_gradient(inputs: Inputs, given: dict[str, ca.MX], loss: ca.MX, variables: int = 1) -> Call:
    """For the first so many of the symbols."""
    [gradients] = ca.reverse([loss], list(given.values())[:variables], [[1]])
    home = Path(ca.__file__).parent
    with tempfile.TemporaryDirectory() as folder:
        shell = {
            "flags": ["-O3", "-march=native", "-fno-math-errno"],
            "linker_flags": [f"-L{home}", "-lcasadi-tp-openblas", f"-Wl,-rpath,{home}"],
            "directory": f"{folder}/",
            "cleanup": False,
        }
        options = {"jit": True, "compiler": "shell", "jit_options": shell, "jit_cleanup": False}
        outputs = [ca.densify(each) for each in (loss, *gradients)]
        function = ca.Function("f", list(given.values()), outputs, options)
    buffer, evaluate = function.buffer()
    arrays = [np.array(inputs[name], order="C") for name in given]
    value, slopes = np.empty(()), [np.empty_like(each) for each in arrays[:variables]]
    for at, array in enumerate(arrays):
        buffer.set_arg(at, memoryview(array.reshape(-1)))
    for at, array in enumerate([value, *slopes]):
        buffer.set_res(at, memoryview(array.reshape(-1)))

    def call(alive: object = (buffer, arrays)) -> tuple[np.ndarray, list[np.ndarray]]:
        evaluate()
        return value, slopes

    return call


def trimap(inputs: Inputs, backend: str) -> Call:
    given = symbols(inputs, "Y w")
    anchor, near, far = (given["Y"][:, inputs[name].tolist()] for name in "ijk")
    a = 1 + ca.sum1((anchor - near) ** 2)
    b = 1 + ca.sum1((anchor - far) ** 2)
    return with_gradient(inputs, given, ca.dot(given["w"].T, a / (a + b)) / len(inputs["w"]))


def gemm(inputs: Inputs, backend: str) -> Call:
    given = symbols(inputs, "W x")
    W, x = given.values()
    product = ca.mtimes(x, W, "classic")
    # CasADi's own derivative of a product leaves the BLAS out, so this one is given to it.
    result, seed = ca.MX.sym("result", *product.shape), ca.MX.sym("seed", *product.shape)
    pulled = [ca.mtimes(x.T, seed, "classic"), ca.MX(*x.shape)]
    reverse = ca.Function("adj1_multiply", [W, x, result, seed], pulled, {"never_inline": True})
    options = {"cache": {"adj1_multiply": reverse}, "jac_penalty": -1, "never_inline": True}
    multiply = ca.Function("multiply", [W, x], [product], options)
    return with_gradient(inputs, given, ca.sumsqr(multiply(W, x)))


def contraction(inputs: Inputs, backend: str) -> Call:
    if inputs["layout"] != "ijkl":
        raise ValueError("this script has only the layout ijkl")
    given, (i, j, k, _) = symbols(inputs, "W v"), inputs["W"].shape
    blocks, v = ca.horzsplit(given["W"], k), ca.horzsplit(given["v"])
    rows = [sum(v[b].T @ blocks[a * j + b] for b in range(j)) for a in range(i)]
    return with_gradient(inputs, given, ca.sumsqr(ca.hcat(rows)))


def embedding(inputs: Inputs, backend: str) -> Call:
    given = symbols(inputs, "table upstream")
    index = inputs["index"].ravel().tolist()
    choice = ca.Sparsity.triplet(len(inputs["table"]), len(index), index, range(len(index)))
    rows = given["table"] @ ca.DM(choice, 1)  # for wide rows, quicker than indexing
    return with_gradient(inputs, given, ca.dot(rows, given["upstream"]))


def in_a_row(step: ca.Function, count: int) -> ca.Function:
    """Each call takes a state, columns of a series and the rest, and gives a state and a term."""
    start, series, *shared = step.mx_in()
    series = ca.MX.sym("series", series.size1(), count * series.size2())
    state, terms = start, []
    for columns in ca.horzsplit(series, step.size2_in(1)):
        state, term = step(state, columns, *shared)
        terms.append(term)
    options = {"is_diff_in": step.is_diff_in(), "jac_penalty": -1}
    return ca.Function("steps", [start, series, *shared], [state, ca.sum1(ca.vcat(terms))], options)


def summed_over_steps(step: ca.Function, state: Any, series: ca.MX, *shared: ca.MX) -> ca.MX:
    """In two levels of calls. `mapaccum` has more, and each repeats the forward pass."""
    steps = series.size2()
    width = max(each for each in range(1, math.isqrt(steps) + 1) if steps % each == 0)
    return in_a_row(in_a_row(step, width), steps // width)(state, series, *shared)[1]


def kalman(inputs: Inputs, backend: str) -> Call:
    given = symbols(inputs, "transition log_process log_noise readout ys")
    observed, states = inputs["readout"].shape
    belief, y = ca.SX.sym("belief", states, 1 + states), ca.SX.sym("y", observed)
    A, H = ca.SX.sym("A", states, states), ca.SX.sym("H", observed, states)
    process, noise = ca.SX.sym("process", states), ca.SX.sym("noise", observed)

    mean, covariance = belief[:, 0], belief[:, 1:]
    error, cross = y - H @ mean, H @ covariance
    spread = cross @ H.T + ca.diag(noise)
    precision = ca.inv(spread)
    weights = precision @ error
    mean, covariance = mean + cross.T @ weights, covariance - cross.T @ (precision @ cross)
    covariance = A @ covariance @ A.T + ca.diag(process)
    predicted = ca.horzcat(A @ mean, (covariance + covariance.T) / 2)
    surprise = ca.dot(error, weights) / 2 + ca.sum1(ca.log(ca.diag(ca.chol(spread))))
    arguments = [belief, y, A, H, process, noise]
    options = {"cse": True, "is_diff_in": [True, False, True, False, True, True], "jac_penalty": -1}
    step = ca.Function("step", arguments, [predicted, surprise], options)

    start = ca.horzcat(ca.DM.zeros(states), ca.DM.eye(states))
    shared = given["transition"].T, given["readout"].T
    shared += ca.exp(given["log_process"]), ca.exp(given["log_noise"])
    surprises = summed_over_steps(step, start, given["ys"], *shared)
    return with_gradient(inputs, given, -surprises - inputs["ys"].size * math.log(math.tau) / 2, 3)


def logsumexp(x: ca.SX) -> ca.SX:
    shift = ca.floor(ca.mmax(x))  # rounded, so that it has no derivative to compute
    return shift + ca.log(ca.sum1(ca.exp(x - shift)))


def hmm(inputs: Inputs, backend: str) -> Call:
    given = symbols(inputs, "initial transition means log_scales ys")
    states, steps = len(inputs["means"]), len(inputs["ys"])
    prior, emission = ca.SX.sym("prior", states), ca.SX.sym("emission", states)
    moves = ca.SX.sym("moves", states, states)

    joint = prior + emission
    evidence = logsumexp(joint)
    following = [logsumexp(joint - evidence + moves[:, to]) for to in range(states)]
    arguments = [prior, emission, moves]
    options = {"cse": True, "jac_penalty": -1}
    step = ca.Function("step", arguments, [ca.vcat(following), evidence], options)

    z = (ca.repmat(given["ys"].T, states) - given["means"]) * ca.exp(-given["log_scales"])
    emissions = -0.5 * z * z - ca.repmat(given["log_scales"] + math.log(math.tau) / 2, 1, steps)
    log_moves = ca.hcat([row - ca.logsumexp(row) for row in ca.horzsplit(given["transition"])]).T
    start = given["initial"] - ca.logsumexp(given["initial"])
    return with_gradient(inputs, given, summed_over_steps(step, start, emissions, log_moves), 4)


def ode(inputs: Inputs, backend: str) -> Call:
    given, h = symbols(inputs, "start target"), 1 / inputs["steps"]

    def velocity(x: ca.SX) -> ca.SX:
        s = x[inputs["ring"].tolist()]
        return (s[3:-1] - s[:-4]) * s[1:-3] - x + 8

    x = ca.SX.sym("x", len(inputs["start"]))
    k1 = velocity(x)
    k2 = velocity(x + h / 2 * k1)
    k3 = velocity(x + h / 2 * k2)
    k4 = velocity(x + h * k3)
    step = ca.Function("step", [x], [x + h / 6 * (k1 + 2 * (k2 + k3) + k4)])
    state = given["start"]
    for _ in range(inputs["steps"]):  # for so few steps, this is twice as fast as `fold`
        state = step(state)
    return with_gradient(inputs, given, ca.sumsqr(state - given["target"]))


PROBLEMS = {
    each.__name__: each for each in (trimap, gemm, contraction, embedding, kalman, hmm, ode)
}
