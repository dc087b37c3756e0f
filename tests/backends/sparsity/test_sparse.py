"""Sparse Jacobians and Hessians: the pattern, the colouring, and the whole command."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sparse_functions import EXACT, SCALAR, SUPERSET, N, ruled
from support import in_a_fresh_process

import gradmark
from gradmark.backends.adapter import load_adapter
from gradmark.backends.catalogue import BACKENDS
from gradmark.backends.errors import UnsupportedError
from gradmark.backends.operators import make_operation
from gradmark.backends.operators.bound_call import BoundCall
from gradmark.backends.settings import Settings
from gradmark.backends.sparsity import colouring
from gradmark.problems.definition import Implementation
from gradmark.problems.inputs.values import InputValues
from gradmark.problems.operators import OPERATORS, ORDERS

pytestmark = pytest.mark.filterwarnings("ignore:Output seems independent")
AD = [f"{name}-{mode}" for name in ("jax", "torch", "autograd") for mode in ("reverse", "forward")]


def values(seed):
    """At seed 0, where the pattern is found, half of the numbers are zero."""
    x, c = np.random.default_rng(seed).normal(size=(2, N)) * (1 + seed % 3)
    x[::2] *= seed > 0
    c[1::2] *= seed > 0
    return {"x": x, "c": c}


def differences(f, x, h):
    return np.stack([(f(x + step) - f(x - step)).ravel() / (2 * h) for step in h * np.eye(N)], 1)


def sparse_results(backend, cases, op, options, using=None):
    """For each function: by seed, its sparse matrix and one from finite differences."""
    adapter, found = load_adapter(Settings(BACKENDS[backend])), {}
    plain = load_adapter(Settings(BACKENDS["autograd-reverse"])) if using is None else adapter
    for name, f in cases().items():
        definition = Implementation("f", f, "variant", using)

        staged = plain.staged(f)

        def value(x, c, f=staged):
            return plain.get(f(*[plain.xp] * (using is None), plain.put(x), plain.put(c)))

        def true(x, c, value=value):
            if op == "jacobian":
                return differences(lambda y: value(y, c), x, 1e-6)
            return differences(lambda y: differences(lambda z: value(z, c), y, 1e-4), x, 1e-4)

        def point(seed, value=value):
            inputs = InputValues(values(seed), ("x",)).cast("float64")
            return inputs.seeded(OPERATORS[op], value(**values(1)).shape, 0)

        try:
            operation = make_operation(
                adapter, definition, point(0), op, options | {"sparse": True}
            )
        except UnsupportedError as error:
            found[name] = str(error)
            continue
        operation.complete()
        bound, found[name] = BoundCall(operation, point(0)), []
        for seed in range(1, 13):
            bound.move_to(point(seed))
            found[name].append((operation.read(bound.call()).matrix, true(**values(seed))))
    return found


def assert_right(name, results, is_exact):
    assert not isinstance(results, str), (name, results)
    for matrix, true in results:
        assert matrix.format == "csr"
        tolerance = 1e-5 * max(1, np.abs(true).max())
        np.testing.assert_allclose(matrix.toarray(), true, atol=tolerance, err_msg=name)
    anywhere = sum(np.abs(true) > 1e-6 * max(1, np.abs(true).max()) for _, true in results)
    assert not is_exact or matrix.nnz == np.count_nonzero(anywhere), name


def first_order():
    return EXACT | SUPERSET


def second_order():
    return SCALAR


def with_a_rule():
    return {"ruled": ruled}


@pytest.mark.parametrize("backend", AD)
def test_a_pattern_found_among_zeros_holds_at_other_values(backend):
    found = in_a_fresh_process(sparse_results, backend, first_order, "jacobian", {})
    for name, results in found.items():
        if name in SUPERSET and isinstance(results, str) and not backend.startswith("jax"):
            assert "depends on the inputs' values" in results, name
        else:
            assert_right(name, results, name in EXACT)
    assert not any(isinstance(found[name], str) for name in ("slogdet", "look-up", "loop"))
    if not backend.startswith("autograd"):
        assert found["constant matrix"][0][0].nnz == 2 * N - 1
        assert found["sort"][0][0].nnz == 4 * 9


def hessians_and_a_rule(backend):
    found = sparse_results(backend, with_a_rule, "jacobian", {})
    for order in ORDERS:
        hessians = sparse_results(backend, second_order, "hessian", {"order": order, "chunk": 2})
        found |= {(order, name): results for name, results in hessians.items()}
    return found


@pytest.mark.parametrize("backend", AD[::2])
def test_hessians_in_each_order_and_a_custom_rule(backend):
    for name, results in in_a_fresh_process(hessians_and_a_rule, backend).items():
        assert_right(str(name), results, is_exact=True)


def jax_code():
    import jax
    import jax.numpy as jnp
    from jax import lax

    def stepping(x, c):
        return lax.fori_loop(1, N, lambda i, y: y.at[i].set(x[i] * x[i - 1]), jnp.zeros(N))

    return {
        "set": lambda x, c: x.at[1:-1].set(x[2:] * x[:-2]).at[jnp.array([0, 0])].add(x[3:5]),
        "pad": lambda x, c: jnp.diff(jnp.pad(x**2, 1, "edge"))[1:-1] + jnp.pad(x, 1)[:-3],
        "convolve": lambda x, c: jnp.convolve(x**2, c[:3], "same"),
        "pool": lambda x, c: lax.reduce_window(x**2, 0.0, lax.add, (3,), (2,), "SAME"),
        "cond": lambda x, c: lax.cond(x[1] > 0, jnp.sin, lambda y: jnp.roll(y, 1), x),
        "fori": stepping,
        "relu": lambda x, c: jax.checkpoint(jax.nn.relu)(x)[::-1],
        "along": lambda x, c: jnp.take_along_axis(
            x.reshape(4, 3), c.reshape(4, 3).argmax(1, keepdims=True), 1
        ),
    }


def torch_code():
    import torch
    from torch.nn import functional

    def in_place(x, c):
        y = torch.zeros_like(x)
        y[1:-1] = x[2:] * x[:-2]
        y[:2] += x[5]
        y[4] = 0.0
        y[torch.tensor([7, 8])] = x[:2]
        return y

    def masked(x, c):
        y = x.roll(1)
        y[x > 0] = 0.0
        return y

    return {
        "in place": in_place,
        "masked": masked,
        "pad": lambda x, c: (
            functional.pad(x[None] ** 2, (1, 1), "replicate")[0, 2:]
            + functional.pad(x, (1, 1), value=3.0)[:-2]
        ),
        "convolve": lambda x, c: functional.conv1d(x[None] ** 2, c[None, None, :3], None, 2, 1),
        "linear": lambda x, c: functional.linear(x.view(4, 3), c[:6].view(2, 3), c[:2]).relu(),
        "layer norm": lambda x, c: functional.layer_norm(x.view(3, 4), (4,)),
        "unfold": lambda x, c: x.unfold(0, 3, 2).square().sum(1),
        "along": lambda x, c: x.view(4, 3).gather(1, c.view(4, 3).argmax(1, keepdim=True)),
    }


@pytest.mark.parametrize("backend", AD[:4])
def test_a_frameworks_own_code(backend):
    family = BACKENDS[backend].family.name
    cases = {"jax": jax_code, "torch": torch_code}[family]
    found = in_a_fresh_process(sparse_results, backend, cases, "jacobian", {}, family)
    for name, results in found.items():
        assert_right(name, results, is_exact=True)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(1, 25), st.floats(0, 0.5), st.integers(0, 3), st.integers(0, 1000))
def test_every_entry_can_be_read_from_its_colours_pass(n, density, full_rows, seed):
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(n, n)) * (rng.random((n, n)) < density)
    matrix[rng.integers(n, size=full_rows)] = rng.normal(size=n)
    for colour, whole, multiplied in [
        (colouring.of_columns, matrix[:, : n // 2 + 1], matrix[:, : n // 2 + 1]),
        (colouring.of_rows, matrix[:, : n // 2 + 1], matrix[:, : n // 2 + 1].T),
        (colouring.of_symmetric, matrix + matrix.T, matrix + matrix.T),
    ]:
        found = colour(colouring.as_pattern(whole))
        products = multiplied @ np.eye(found.count)[found.colours]
        np.testing.assert_allclose(products[found.places, found.passes], whole[whole != 0])


def test_bands_and_arrows_take_the_fewest_colours():
    band = sparse.diags_array([1.0] * 5, offsets=range(-2, 3), shape=(500, 500))
    arrow = np.eye(500)
    arrow[7] = arrow[:, 7] = 1
    assert colouring.of_columns(colouring.as_pattern(band)).count == 5
    assert colouring.of_symmetric(colouring.as_pattern(arrow)).count == 2


def test_sparse_and_dense_cells_are_ranked_together(project):
    command = "run --problem brusselator --param n=200 --option sparse=false,true --out r.jsonl"
    table = project.bench(f"{command} --backend jax-forward,autograd-reverse,numpy").stdout
    cells = gradmark.load(project.folder / "r.jsonl").cells
    assert {(cell.status, cell.check) for cell in cells} == {("ok", "full")}
    assert len({cell.group for cell in cells}) == 1
    for cell in cells:  # each point has u and v, and each of those has two neighbours
        is_sparse = cell.identity.options == {"sparse": True}
        assert cell.nonzeros == (4 * 200 - 4 if is_sparse or cell.mode == "rule" else None)
        assert cell.chunk == (None if cell.nonzeros else 50)
        assert not is_sparse or (
            4 <= cell.colours <= 6 and cell.arrays["pattern"].shape == [128] * 2
        )
    assert {"chunk", "non-zeros", "colours", "796", "50"} <= set(table.split())


def test_a_matrix_too_large_to_be_dense_is_still_checked(project):
    command = "check --problem brusselator --size large --option sparse=false,true"
    dense, found = project.cells(f"{command} --backend autograd-forward")
    assert dense["status"] == "oom" and "--option sparse=true" in dense["reason"]
    assert (found["status"], found["check"], found["nonzeros"]) == ("ok", "full", 399_996)


GRAPH = """
import numpy as np
import gradmark
from scipy import sparse

def inputs(rng, n=40):
    return {"x": rng.normal(size=n), "other": (np.arange(n) + rng.integers(1, n, n)) % n}

@gradmark.problem(inputs, wrt="x", op="jacobian")
def pairs(xp, x, other):
    return xp.sin(x) * xp.take(x, other, axis=0)
"""
STATED = """
@pairs.sparsity
def pattern(other):
    n = len(other)
    return sparse.eye_array(n) + sparse.csr_array((np.ones(n), (np.arange(n), other)), (n, n))
"""


@pytest.mark.parametrize("hook", ["", STATED])
def test_other_indices_get_a_pattern_of_their_own(project, hook):
    project.write("p.py", GRAPH, hook)
    cells = project.cells(
        "check --problem p.py --option sparse=true --backend autograd,jax-reverse"
    )
    assert [(it["status"], it["check"], it["nonzeros"]) for it in cells] == [("ok", "full", 80)] * 3


def test_a_stated_pattern_is_checked(project):
    command = "check --problem p.py --option sparse=true --backend autograd-forward"
    project.write("p.py", GRAPH, STATED.replace("np.arange(n), other", "other, np.arange(n)"))
    [cell] = project.cells(command, 1)
    assert cell["status"] == "wrong" and "add it to @pairs.sparsity" in cell["reason"]
    project.write("p.py", GRAPH, STATED.replace("return ", "return np.eye(3) #"))
    assert "of shape (40, 40)" in project.cells(command, 1)[0]["reason"]


def test_a_branch_on_a_value_is_refused_with_the_remedy(project):
    project.write("p.py", GRAPH.replace("xp.sin(x) *", "x if x[0] > 0 else"))
    command = "check --problem p.py --option sparse=true"
    for cell in project.cells(f"{command} --backend jax-eager,torch-reverse,autograd-reverse", 1):
        assert cell["status"] == "unsupported" and "@problem.sparsity" in cell["reason"]


def test_an_estimate_is_checked_on_the_colours_that_ran(project):
    project.write(
        "p.py", GRAPH.replace("xp.sin(x) *", "time.sleep(0.02) or xp.cumsum(x, 0) *"), "import time"
    )
    command = "check --problem p.py --param n=150 --option sparse=true --backend autograd-forward"
    [cell] = project.cells(command)
    assert (cell["status"], cell["check"], cell["colours"]) == ("estimated", "partial", 150)


@pytest.mark.slow
def test_compiled_pytorch(project):
    command = "check --problem brusselator --size tiny --option sparse=true --backend torch-compile"
    assert [(it["status"], it["nonzeros"]) for it in project.cells(command)] == [("ok", 60)]
