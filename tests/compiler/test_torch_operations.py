"""Each ATen operation that the front end takes, against PyTorch's own value and gradient."""

import itertools

import numpy as np
import pytest
import torch
from torch_cases import BINARY, MIXING, MOVING, ROWS, UNARY
from torch_programs import (
    TOLERANCES,
    assert_as_pytorch,
    assert_same,
    by_pytorch,
    count_of_floats,
    interpreter_of,
    normal,
    traced,
    with_a_loss,
)

from gradmark.compiler.compiling import Fused
from gradmark.compiler.frontends.torch import recording
from gradmark.compiler.frontends.torch.aten import operations, promotion, registry
from gradmark.compiler.frontends.torch.conversions import captured, defaulting_to, numpy_dtype

INF, NAN = np.inf, np.nan
TABLES = {"unary": UNARY, "binary": BINARY, "rows": ROWS, "moving": MOVING, "mixing": MIXING}
LANES = 64  # PyTorch takes a multiple of this many entries in vectors
# In float64, PyTorch's own constants and series for these are no more exact than this.
LESS_EXACT = {"hardsigmoid": 1e-7, "polygamma": 1e-8, "digamma": 1e-8}


def is_not_finite(x):
    return ~np.isfinite(x).all(1)


def is_denormal(x):
    return (x != 0) & (abs(x) < np.finfo(x.dtype).tiny)


def overflows(a, b):
    with np.errstate(all="ignore"):
        return np.isfinite(a) & (b != 0) & ~np.isfinite(4 * a / b)


# The inputs at which a result hangs on the order or the width of PyTorch's arithmetic.
LEFT_OUT = {
    # Infinities cancel to NaN in another order. PyTorch has float64 for a square that underflows.
    **dict.fromkeys(
        ["var", "std", "var_mean", "std_mean", "cumprod"],
        lambda x: is_not_finite(x) | is_denormal(x).any(1),
    ),
    **dict.fromkeys(["fmod", "remainder"], overflows),  # in vectors it is NaN, and otherwise exact
    "digamma": lambda x: np.isfinite(x) & (x < 0) & (x == np.round(x)),  # at a pole, round-off
    "lgamma": is_denormal,  # SciPy's overflows, which the interpreter calls
}


def arrays_for(table, name, dtype):
    """The sets of arguments for one case, with edge values wherever entries stay apart."""
    limits = np.finfo(dtype)
    denormal, i = limits.tiny / 2, np.array([2, 0, 2, 1])
    ordinary = [normal(4, 3, dtype=dtype), normal(4, 3, seed=1, dtype=dtype), i]
    if table == "mixing":
        return [ordinary]
    if table == "moving":
        x = [0, INF, 1, 1, -INF, -0.0, NAN, 1, denormal, 2, 2, -1]
        y = [1, 1, 0, INF, INF, 0, -1, 0, -INF, -1, NAN, limits.max]
        return [ordinary, [*np.array([x, y], dtype).reshape(2, 4, 3), i]]
    if table == "unary":
        sizes = [
            0,
            INF,
            limits.smallest_subnormal,
            limits.max,
            0.25,
            0.5,
            0.75,
            1,
            2,
            2.5,
            3,
            6,
            20,
        ]
        arrays = [np.array([NAN, *sizes, *np.negative(sizes), *normal(9)], dtype)]
    elif table == "binary":
        edges = [0, -0.0, INF, -INF, NAN, denormal, limits.max / 8, 1, -1, 0.5, 2, -1.7, 0.3]
        arrays = [*np.array([*itertools.product(edges, edges)], dtype).T]
    else:
        edges = [0, INF, -INF, NAN, denormal, 1, -1.7, 0.3]
        arrays = [np.array([*itertools.product(edges, repeat=3)], dtype)]
    rows = np.arange(len(arrays[0]))
    if left_out := LEFT_OUT.get(name.split()[0]):
        rows = rows[~left_out(*arrays)]
    rows = np.resize(rows, -(-len(rows) // LANES) * LANES)
    return [[array[rows] for array in arrays]]


def assert_alike(name, ours, theirs, dtype):
    assert_same(ours, theirs, max(TOLERANCES[dtype], LESS_EXACT.get(name.split()[0], 0)), name)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("table", TABLES)
def test_value_and_gradient_are_pytorchs(table, dtype, monkeypatch):
    seen = []

    def noting(overload):
        seen.append(operations.operation_for(overload))
        return seen[-1]

    monkeypatch.setattr(recording, "operation_for", noting)
    for name, f in TABLES[table].items():
        seen.clear()
        points = arrays_for(table, name, dtype)
        outputs, count = traced(with_a_loss(f), points[0]), count_of_floats(points[0])
        assert name.split()[0] in {each.name for each in seen}
        evaluate = interpreter_of(outputs, points[0], count)
        for arrays in points:
            assert_alike(name, evaluate(*arrays), by_pytorch(f, arrays, count), dtype)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("table", TABLES)
def test_machine_code_has_them_too(table, dtype):
    for name, f in TABLES[table].items():
        points = arrays_for(table, name, dtype)
        count = count_of_floats(points[0])
        fused = Fused(with_a_loss(f), count, dtype, "torch")
        for arrays in points:
            with defaulting_to(dtype):
                outputs, gradients = fused(*arrays)
            theirs = by_pytorch(f, arrays, count)
            results = [  # a kernel gives all floats in one dtype
                x.astype(y.dtype) if x.dtype.kind == "f" else x
                for x, y in zip(outputs[1:], theirs[0], strict=True)
            ]
            assert_alike(name, (results, gradients), theirs, dtype)


def test_every_operation_has_a_case():
    with_cases = {name.split()[0] for table in TABLES.values() for name in table}
    assert {*registry.FUNCTIONS, *registry.VIEWS} - with_cases == set()


def test_dtypes_are_promoted_as_in_pytorch():
    kinds = torch.bool, torch.uint8, torch.int8, torch.int32, torch.float32, torch.float64
    operands = [True, 2, 2.5, *(torch.ones(shape, dtype=it) for it in kinds for shape in [(), 2])]

    def stand_in(x):
        return captured(x) if isinstance(x, torch.Tensor) else x

    for a, b in itertools.product(operands, operands):
        assert promotion.result_type(stand_in(a), stand_in(b)) == numpy_dtype(
            torch.result_type(a, b)
        )


def test_the_determinant_of_a_singular_matrix_has_pytorchs_gradient():
    assert_as_pytorch(torch.det, np.array([[1.0, 2, 3], [2, 4, 6], [1, 0, 1]]))


def test_products_carry_infinities_and_nans():
    x = np.array([[0, INF, 1], [NAN, 1, 1], [1, 2, 3], [-INF, 0, 0]])
    assert_as_pytorch(lambda x, y: x @ y, x, normal(3, 2))
    assert_as_pytorch(lambda x, y: torch.linalg.cross(x, y), x, normal(4, 3))


def test_logsumexp_of_nothing_is_minus_infinity():
    assert_as_pytorch(lambda x: (x[:0].logsumexp(0), x[:0].logsumexp(1, True)), normal(2, 3))
