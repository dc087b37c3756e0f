"""Each thing that gradmark reads from inside JAX, which a new version may change without a word."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import in_a_fresh_process

from gradmark.backends.adapter import load_adapter
from gradmark.backends.catalogue import BACKENDS
from gradmark.backends.jax import float64, steps, tracer
from gradmark.backends.operators import make_operation
from gradmark.backends.operators.bound_call import BoundCall
from gradmark.backends.settings import Settings
from gradmark.problems.definition import Implementation
from gradmark.problems.inputs.values import InputValues
from gradmark.problems.operators import OPERATORS

X = np.linspace(0.1, 0.8, 8)


def stencils():
    def step(carry, row):
        return jnp.roll(carry, 1) * row, carry[0]

    def scanned(x):
        """With a constant, a carry, rows and stacked results, which all depend on x."""
        carry, firsts = lax.scan(lambda c, row: step(c * x, row), x, jnp.stack([x, x]))
        return jnp.concatenate([carry, firsts])

    def special(x):
        plain = jnp.log2(x) + jnp.arctanh(x) + jnp.sinc(x) + jnp.exp2(x) + jnp.arccos(x)
        return plain + jnp.polyval(X[:3], x) + jax.scipy.special.gammaln(x) + jax.nn.gelu(x)

    return {
        "scan": scanned,
        "unrolled": lambda x: lax.scan(step, x, X[:3], reverse=True, unroll=2)[0],
        "checkpointed": lambda x: lax.scan(jax.checkpoint(step), x, X[:2])[0],
        "map": lambda x: lax.map(jnp.cumprod, x.reshape(4, 2)).ravel(),
        "special": special,
    }


def sparse_and_dense(backend):
    adapter, found = load_adapter(Settings(BACKENDS[backend])), {}
    for name, f in stencils().items():
        dense = np.asarray(jax.jit(jax.jacfwd(f))(X))
        point = InputValues({"x": X}, ("x",)).cast("float64")
        point = point.seeded(OPERATORS["jacobian"], dense.shape[:1], 0)
        definition = Implementation("f", f, "variant", "jax")
        operation = make_operation(adapter, definition, point, "jacobian", {"sparse": True})
        operation.complete()
        found[name] = operation.read(BoundCall(operation, point).call()).matrix, dense
    return found


@pytest.mark.parametrize("backend", ["jax-forward", "jax-reverse"])
def test_a_pattern_through_scans_and_special_functions_is_exact(backend):
    for name, (matrix, dense) in in_a_fresh_process(sparse_and_dense, backend).items():
        np.testing.assert_allclose(matrix.toarray(), dense, atol=1e-12, err_msg=name)
        assert matrix.nnz == np.count_nonzero(dense), name


def compilations_by_call():
    adapter = load_adapter(Settings(BACKENDS["jax-reverse"]))
    f, counts = jax.jit(lambda x: 2 * x), []
    for size in (3, 3, 4):
        f(np.ones(size))
        counts.append(adapter.compilations())
    return counts, adapter.parts.report.compile_seconds()


def test_compilations_are_counted_and_timed():
    counts, seconds = in_a_fresh_process(compilations_by_call)
    assert counts == [1, 1, 2]
    assert seconds > 0


def draws():
    key = jax.random.key(0)
    samplers = (jax.random.normal, jax.random.uniform, jax.random.bernoulli, jax.random.gumbel)
    return [np.asarray(sampler(key, shape=(5,))) for sampler in samplers]


def narrow_and_widened():
    narrow = draws()
    jax.config.update("jax_enable_x64", True)
    float64.stand_for("float32")
    casts = [
        lambda x: x.astype(jnp.bfloat16),
        lambda x: jnp.asarray(x, jnp.float16),
        jax.jit(lambda x: lax.convert_element_type(x, jnp.bfloat16)),
    ]
    return narrow, draws(), [np.asarray(cast(jnp.asarray(X))) for cast in casts]


def test_the_reference_has_a_narrow_cells_draws_and_none_of_its_rounding():
    narrow, wide, cast = in_a_fresh_process(narrow_and_widened)
    np.testing.assert_array_equal(narrow, wide)
    assert wide[0].dtype == np.float64
    np.testing.assert_array_equal(cast, [X] * 3)


def test_sixteen_bits_are_seen_inside_a_loop():
    def step(carry, _):
        return carry + jax.jit(lambda x: x.astype(jnp.bfloat16) * 2)(carry), None

    closed = jax.make_jaxpr(lambda x: lax.scan(step, x, length=2))(X)
    assert "bfloat16" in tracer.dtypes_in(closed.jaxpr)


def test_a_step_donates_what_its_own_jit_does():
    inner = jax.jit(lambda w, x: w - x, donate_argnums=0)
    w, x = jnp.arange(3.0), jnp.ones(3)
    step = steps.JaxSteps(jax.jit, "cpu").compile(lambda state, data: inner(*state, *data))
    moved = step((w,), (x,))
    assert (moved.tolist(), w.is_deleted(), x.is_deleted()) == ([-1, 0, 1], True, False)


def test_a_stopped_gradient_is_meant_unless_a_custom_rule_hides_it(project):
    project.write(
        "p.py",
        """
        import jax, numpy as np, gradmark

        @gradmark.problem(lambda rng: {"x": np.array([3.0, 4.0])}, wrt="x", using="jax")
        def stopped(x):
            return jax.jit(lambda x: x @ jax.lax.stop_gradient(x))(x)

        square = jax.custom_jvp(lambda x: x @ jax.lax.stop_gradient(x))
        square.defjvp(lambda x, slope: (square(*x), x[0] @ slope[0]))

        @gradmark.problem(stopped.inputs, wrt="x", using="jax")
        def halved(x):
            return square(x)
        """,
    )
    cells = project.by("problem", "check --problem p.py --backend jax-reverse", 1)
    assert (cells["stopped"]["status"], cells["stopped"]["check"]) == ("ok", "full")
    assert cells["stopped"]["derivative_norm"] == pytest.approx(5)
    assert cells["halved"]["status"] == "wrong"


def test_a_profile_finds_the_scatter_in_the_backward_pass_and_its_line(forking, default_xla):
    forking.write(
        "p.py",
        """\
        import jax.numpy as jnp, gradmark

        def inputs(rng):
            return {"table": rng.normal(size=(500, 8)), "rows": rng.integers(500, size=2000)}

        @gradmark.problem(inputs, wrt="table", using="jax")
        def f(table, rows):
            picked = table[rows]
            return jnp.sin(picked).sum()
        """,
    )
    [cell] = forking.cells("profile --problem p.py --backend jax-reverse")
    scatter = next(row for row in cell["profile"] if "scatter" in row["name"])
    assert (scatter["phase"], scatter["line"]) == ("backward", "p.py:8")


LAZY = """
import dataclasses, threading, typing
import jax, jax.numpy as jnp

if typing.TYPE_CHECKING:
    from elsewhere import Array

unpicklable = threading.Lock()

@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Chain:
    w: Array
    rest: Chain | None = None

def loss(p: Chain, *, power: Array = 2) -> Array:
    return jnp.sum(p.w**power) + jnp.sum(p.rest.w**power)

p = Chain(jnp.ones(2), Chain(jnp.ones(2)))
"""


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
def test_annotations_may_name_what_does_not_exist(measure):
    exec(LAZY, script := {"__name__": "__main__"})
    [cell] = measure(script["loss"], script["p"], backend="jax-reverse", quick=True).values()
    assert (cell.status, cell.derivative_norm) == ("ok", pytest.approx(4))
