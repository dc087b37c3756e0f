"""`xp` against NumPy and SciPy, over seeded shapes, axes, dtypes and forms of argument."""

import itertools
import warnings
from functools import reduce

import numpy as np
import pytest
import scipy.special
from support import in_a_fresh_process

from gradmark.backends.adapter import load_adapter
from gradmark.backends.catalogue import BACKENDS
from gradmark.backends.settings import Settings

DRAWS = 4  # of each function's forms
REDUCTIONS = "sum mean prod max min all any var std".split()


class Dtype(str):
    """Stands for `xp`'s dtype of that name."""


def array(rng, shape, kind="float32"):
    values = rng.normal(size=shape)
    return np.asarray(values > 0 if kind == "bool" else 2 * values).astype(kind)


def any_array(rng, kinds=("float32", "int32", "bool")):
    return array(rng, rng.integers(2, 4, size=rng.integers(1, 4)), rng.choice(kinds))


def axes_of(rng, a):
    """None, one, several and no axes, counted from either end."""
    order = [int(each - a.ndim * rng.integers(2)) for each in rng.permutation(a.ndim)]
    return [None, order[0], tuple(order[:2]), ()]


def calls(rng):
    """Each as the function's name, its arguments and its keywords."""
    for name, draw in itertools.product(REDUCTIONS, range(DRAWS)):
        a, keep = any_array(rng), {"keepdims": bool(rng.integers(2))}
        yield name, (a, axes_of(rng, a)[draw]), keep
    for name, draw in itertools.product(["logsumexp", "softmax", "log_softmax"], range(DRAWS)):
        a = any_array(rng, ["float32"])
        yield name, (a, axes_of(rng, a)[draw]), {}
        yield "linalg.vector_norm", (a,), {"axis": axes_of(rng, a)[draw], "ord": 1 + draw}
    for name, draw in itertools.product(["argmax", "argmin", "cumsum", "cumprod"], range(2)):
        yield name, (a := any_array(rng),), {"axis": axes_of(rng, a)[draw]}
    for name in ("sum", "mean", "prod", "cumsum"):
        yield name, (any_array(rng, ["int32", "bool"]),), {"dtype": Dtype("float32")}
    for name, keyword in itertools.product(["var", "std"], ["ddof", "correction"]):
        yield name, (any_array(rng, ["float32"]), -1), {keyword: 1}
    for name, kind in itertools.product(["matmul", "dot", "outer", "vecdot"], ["bool", "int32"]):
        yield name, (array(rng, (2, 3), kind), array(rng, 3)), {}
    for name, draw in itertools.product(["sort", "argsort"], range(2)):
        yield name, (a := any_array(rng, ["float32"]), axes_of(rng, a)[draw]), {}
    yield "dot", (any_array(rng, ["float32"]), 2.0), {}
    yield "einsum", ("ij,j", array(rng, (2, 3), "bool"), array(rng, 3)), {}
    yield "tensordot", (array(rng, (2, 3), "int32"), array(rng, 3), 1), {}
    for shape in [(3,), (3, 3), (3, 2), (3, 3, 1)]:
        matrices = array(rng, (3, 3, 3)) + 9 * np.eye(3, dtype="float32")
        yield "linalg.solve", (matrices, array(rng, shape)), {}
    for decimals in (-1, 0, 1):
        yield "round", (9 * any_array(rng, ["float32"]), decimals), {}
    for name, kind in itertools.product(["zeros", "ones"], ["int32", "float32"]):
        yield name, ([3, (2, 3)][rng.integers(2)], Dtype(kind)), {}
        yield f"{name}_like", (any_array(rng), Dtype(kind)), {}
    yield "full_like", (any_array(rng), 2, Dtype("float32")), {}
    extremes = np.float32([1e20, -1e20, 1e-25, 0.0, -0.0, 1.0, np.inf])
    for name in ("hypot", "copysign"):
        yield name, (extremes[:, None], extremes), {}


def result_of(library, name, arguments, keywords, put):
    def given(value):
        if isinstance(value, Dtype):
            return getattr(library, value)
        return put(value) if isinstance(value, np.ndarray) else value

    function = reduce(getattr, name.split("."), library)
    return function(*map(given, arguments), **{k: given(v) for k, v in keywords.items()})


def departures(backend, seed):
    warnings.simplefilter("ignore")
    adapter, found = load_adapter(Settings(BACKENDS[backend], "float32")), []
    for call in calls(np.random.default_rng(seed)):
        library = scipy.special if hasattr(scipy.special, call[0]) and call[0] != "round" else np
        expected = np.asarray(result_of(library, *call, np.asarray))
        try:
            got = adapter.get(result_of(adapter.xp, *call, adapter.put))
            assert (got.shape, got.dtype.kind) == (expected.shape, expected.dtype.kind)
            np.testing.assert_allclose(1.0 * got, 1.0 * expected, rtol=1e-4, atol=1e-6)
        except Exception as error:  # noqa: BLE001 - all the departures are shown together
            found.append(f"{call}: {error!r}")
    return found


@pytest.mark.parametrize("backend", ["torch-rule", "jax-eager", "autograd-reverse", "numpy-rule"])
def test_every_form_of_a_call_gives_what_numpy_gives(backend):
    assert in_a_fresh_process(departures, backend, 0) == []


@pytest.mark.parametrize(
    "backend",
    ["torch-reverse,torch-forward,autograd", pytest.param("torch-compile", marks=pytest.mark.slow)],
)
def test_those_forms_can_be_differentiated(project, backend):
    project.write(
        "p.py",
        """
        import gradmark

        def inputs(rng):
            return {"x": rng.normal(size=3), "mask": rng.random((2, 3)) > 0.3}

        @gradmark.problem(inputs, wrt="x")
        def f(xp, x, mask):
            spreads = xp.var(x, correction=1) * xp.std(x, correction=1)
            return xp.sum(xp.sum(xp.hypot(mask @ x, 2.0), axis=()) ** 2, dtype=x.dtype) + spreads
        """,
    )
    cells = project.cells(f"check --problem p.py --backend {backend}")
    assert {(cell["status"], cell["check"]) for cell in cells} == {("ok", "full")}


def slope_of_xlogy():
    adapter, counts = load_adapter(Settings(BACKENDS["jax-reverse"])), np.array([0, 3])

    def objective(variables, _):
        [x] = variables
        return (adapter.xp.xlogy(counts, x) + adapter.xp.xlogy(x, counts + 1)).sum()

    _, [slope] = adapter.gradient(objective)((adapter.put(np.array([0.5, 2.0])),), ())()
    return adapter.get(slope)


def test_xlogy_of_integers_has_a_derivative_on_jax():
    np.testing.assert_allclose(in_a_fresh_process(slope_of_xlogy), [0, 1.5 + np.log(4)])
