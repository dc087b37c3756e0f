"""Correct code that is awkward to check passes in full."""

import numpy as np
import pytest

MODULES = """
import torch, gradmark
from torch import nn
from torch.distributions import MultivariateNormal
from torch.nn.utils import parametrizations
from torch.utils.checkpoint import checkpoint

LOADED = torch.ones(3, 2, dtype=torch.float32)

def case(name, make, apply=lambda m, x: m(x)):
    def inputs(rng):
        m = make()
        is_table = isinstance(m, nn.Embedding)
        return {"m": m, "x": np.arange(12) % 6 if is_table else rng.normal(size=(4, 3))}

    def loss(m, x):
        return apply(m, x).tanh().sum()

    globals()[name] = gradmark.problem(inputs, wrt="m", using="torch", name=name)(loss)

def linear():
    return nn.Linear(3, 3)

def identity():
    nn.init.eye_((m := linear()).weight)
    return m

case("padding", lambda: nn.Embedding(6, 3, padding_idx=-1))
case("by_frequency", lambda: nn.Embedding(6, 3, scale_grad_by_freq=True))
case("sparse", lambda: nn.Embedding(6, 3, sparse=True))
case("old_weight_norm", lambda: nn.utils.weight_norm(linear()))
case("old_spectral_norm", lambda: nn.utils.spectral_norm(linear()))
case("weight_norm", lambda: parametrizations.weight_norm(linear()))
case("spectral_norm", lambda: parametrizations.spectral_norm(linear()))
case("orthogonal", lambda: parametrizations.orthogonal(linear()))
case("reentrant", linear, lambda m, x: checkpoint(m, m(x), use_reentrant=True))
case("constant", linear, lambda m, x: m(x) @ LOADED)
case("covariance", identity, lambda m, x: MultivariateNormal(m.bias, m.weight).log_prob(x) / 9)
case("cast_inputs", linear, lambda m, x: m(x.float()))
case("cast_outputs", linear, lambda m, x: m(x).to(torch.float32))
"""


def verdicts(cells):
    return {(cell["status"], cell["check"], cell["reason"]) for cell in cells}


RIGHT = {("ok", "full", None)}


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_pytorchs_own_modules(project, dtype):
    project.write("p.py", "import numpy as np", MODULES)
    cells = project.cells(f"check --problem p.py --backend torch-reverse --dtype {dtype}")
    assert (len(cells), verdicts(cells)) == (13, RIGHT)


def test_factorisations_of_a_symmetric_input(project):
    project.write(
        "p.py",
        """
        import numpy as np, gradmark

        @gradmark.problem(lambda rng: {"A": np.array([[4.0, 1], [1, 3]])}, wrt="A")
        def half_log_determinant(xp, A):
            return xp.sum(xp.log(xp.diag(xp.linalg.cholesky(A))))

        @gradmark.problem(half_log_determinant.inputs, wrt="A")
        def by_eigenvalues(xp, A):
            return xp.sum(xp.log(xp.linalg.eigh(A)[0])) / 2

        by_eigenvalues.rule(name="doubled")(lambda xp, A: (by_eigenvalues(xp, A), np.linalg.inv(A)))
        """,
    )
    cells = project.cells("check --problem p.py --backend jax-reverse,torch-reverse")
    assert verdicts(cells) == RIGHT
    expected = np.linalg.norm(np.linalg.inv([[4, 1], [1, 3]]) / 2)
    assert [cell["derivative_norm"] for cell in cells] == pytest.approx([expected] * 4)
    [rule] = project.cells("check --problem p.py:by_eigenvalues --backend numpy-rule", 1)
    assert "2 times the true one" in rule["reason"]


def test_a_sparse_jacobian_and_an_order_that_depends_on_hashes(project):
    project.write(
        "p.py",
        """
        import numpy as np, scipy.sparse, gradmark

        WEIGHTS = np.array([len(word) for word in {"a", "bb", "ccc", "dddd", "eeeee", "ffffff"}])

        @gradmark.problem(lambda rng: {"x": rng.normal(size=6)}, wrt="x")
        def f(xp, x):
            return WEIGHTS * x * x

        @f.rule(op="jacobian", using="numpy")
        def sparse(x):
            return f(np, x), scipy.sparse.diags_array(2 * WEIGHTS * x).tocsr()
        """,
    )
    cells = project.cells("check --problem p.py --op jacobian --backend numpy,autograd-reverse")
    assert verdicts(cells) == RIGHT


def test_donated_inputs_and_a_cast_to_float32(project):
    project.write(
        "p.py",
        """
        import jax, jax.numpy as jnp, gradmark

        step = jax.jit(lambda w, x: (jnp.sin(w * x), x + 1), donate_argnums=(0, 1))

        def inputs(rng):
            return {"w": rng.normal(size=9), "x": rng.normal(size=9)}

        @gradmark.problem(inputs, wrt="w", using="jax")
        def f(w, x):
            return jnp.dot(*step(w, x)).astype(jnp.float32)
        """,
    )
    assert verdicts(project.cells("run --problem p.py --backend jax-reverse,jax-eager")) == RIGHT


def test_a_function_that_is_slow_to_trace_is_traced_only_a_few_times(project):
    project.write(
        "p.py",
        """
        import time, jax, gradmark

        @gradmark.problem(lambda rng: {"k": rng.random(2)}, wrt="k", using="jax")
        def decay(k):
            with open("traces", "a") as traces:
                traces.write(".")
            time.sleep(0.05)

            def step(y, _):
                return y - jax.lax.stop_gradient(0.1 / (1 + y @ y)) * k * y, None

            return jax.lax.scan(step, k * 0 + 1, length=20)[0].sum()
        """,
    )
    assert verdicts(project.cells("check --problem p.py --backend jax-reverse")) == RIGHT
    assert len((project.folder / "traces").read_text()) < 10


def test_a_missing_derivative_is_unsupported(project):
    project.write(
        "p.py",
        """
        import jax.scipy.special, torch, gradmark

        def inputs(rng):
            return {"a": 1 + rng.random()}

        in_jax = gradmark.problem(inputs, wrt="a", using="jax", name="in_jax")(
            lambda a: jax.scipy.special.betainc(a, 2.0, 0.5)
        )
        in_torch = gradmark.problem(inputs, wrt="a", using="torch", name="in_torch")(
            lambda a: torch.igamma(a, torch.tensor(2.0))
        )
        """,
    )
    for name in ("jax", "torch"):
        [cell] = project.cells(f"check --problem p.py:in_{name} --backend {name}-reverse", 1)
        assert cell["status"] == "unsupported"


def test_a_solver_that_stops_a_gradient_because_it_has_a_rule_of_its_own(project):
    project.write(
        "site-packages/solver.py",
        """
        import jax, jax.numpy as jnp

        @jax.custom_jvp
        def root(a, found):
            return found

        root.defjvp(lambda given, slopes: (given[1], slopes[0] / (2 * given[1])))

        def square_root(a):
            return root(a, jnp.sqrt(jax.lax.stop_gradient(a)))
        """,
    )
    project.write(
        "p.py",
        """
        import sys, jax, gradmark
        sys.path.append("site-packages")
        from solver import square_root

        backwards = jax.custom_jvp(lambda a: a)
        backwards.defjvp(lambda a, slope: (a[0], -slope[0]))

        @gradmark.problem(lambda rng: {"a": 1 + rng.random(3)}, wrt="a", using="jax")
        def right(a):
            return square_root(a).sum()

        @gradmark.problem(right.inputs, wrt="a", using="jax")
        def flipped(a):
            return square_root(backwards(a)).sum()
        """.replace('"site-packages"', repr(str(project.folder / "site-packages"))),
    )
    cells = project.by("problem", "check --problem p.py --backend jax-reverse", 1)
    assert (verdicts([cells["right"]]), cells["right"]["notes"]) == (RIGHT, [])
    assert "opposite sign" in cells["flipped"]["reason"]


def test_forward_mode_through_padding_and_a_cast(project):
    project.write("p.py", "import numpy as np", MODULES)
    command = "check --problem p.py:padding,p.py:cast_outputs --backend torch-forward --op jvp"
    assert verdicts(project.cells(command)) == RIGHT


def test_a_second_derivative_on_a_kink_is_partial(project):
    project.write(
        "p.py",
        """
        import numpy as np, gradmark

        def inputs(rng):
            return {"x": np.arange(8.0) % 2, "A": rng.normal(size=(8, 8))}

        @gradmark.problem(inputs, wrt="x")
        def f(xp, x, A):
            return xp.sum((A @ xp.maximum(x, 0) - 1) ** 2)
        """,
    )
    cells = project.cells("check --problem p.py --backend autograd-reverse --op hvp")
    assert verdicts(cells) == {("ok", "partial", None)}
