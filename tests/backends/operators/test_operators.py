"""Every operator on the real frameworks, against its closed form; and the check of each."""

import checking
import numpy as np
import pytest
from support import in_a_fresh_process

import gradmark
from gradmark.backends.adapter import load_adapter
from gradmark.backends.catalogue import BACKENDS
from gradmark.backends.operators import make_operation
from gradmark.backends.operators.bound_call import BoundCall
from gradmark.backends.settings import Settings
from gradmark.problems.definition import Implementation
from gradmark.problems.inputs.values import InputValues
from gradmark.problems.inputs.vectors import flatten
from gradmark.problems.operators import OPERATORS, ORDERS
from gradmark.worker.first_call import time_share
from gradmark.worker.meters import timing
from gradmark.worker.meters.memory import peak_on_cpu

pytestmark = pytest.mark.filterwarnings("ignore:Output seems independent")
DERIVATIVES = ["gradient", "jvp", "vjp", "pullback", "jacobian", "hvp", "hessian"]
SLOW = {"torch-compile", "jax-eager"}


def inputs(rng, n=4, m=3):
    return {"x": rng.normal(size=n), "z": rng.normal(size=1) + 1j, "A": rng.normal(size=(m, n + 2))}


def waves(xp, x, z, A):
    """sin(A·u), for u = (x, Re z, Im z). A call of BLAS would cut Inductor's kernels in three."""
    return xp.sin(xp.sum(A * xp.concatenate([x, xp.real(z), xp.imag(z)]), axis=1))


def summed(xp, x, z, A):
    return xp.sum(waves(xp, x, z, A))


def point_for(function, op, dtype="float64", seed=0, make=inputs, wrt=("x", "z"), **params):
    point = InputValues.make(
        gradmark.problem(make, wrt=wrt, name="p")(function), params, seed, dtype
    )
    shape = np.shape(function(np, **point.inputs))
    return point.seeded(OPERATORS[op], shape, seed)


def closed_form(op, point):
    A, u = point.inputs["A"], flatten(point.variables)
    jacobian, hessian = np.cos(A @ u)[:, None] * A, -A.T @ (np.sin(A @ u)[:, None] * A)
    seed = flatten(point.seeds) if point.seeds else None
    return {
        "gradient": lambda: jacobian.sum(0),
        "jvp": lambda: jacobian @ seed,
        "vjp": lambda: seed @ jacobian,
        "pullback": lambda: seed @ jacobian,
        "jacobian": lambda: jacobian,
        "hvp": lambda: hessian @ seed,
        "hessian": lambda: hessian,
    }[op]()


def as_numbers(outcome):
    if outcome.lines is None:
        return flatten(outcome.derivative)
    lines = flatten(outcome.derivative, len(outcome.lines))[np.argsort(outcome.lines)]
    return lines.T if outcome.pushed else lines


def ways(op):
    orders = [{"order": order} for order in ORDERS] if OPERATORS[op].order == 2 else [{}]
    chunks = [{"chunk": 2}, {"chunk": 64}] if OPERATORS[op].is_matrix else [{}]
    return [order | chunk for order in orders for chunk in chunks]


def errors_on(backend):
    adapter, errors = load_adapter(Settings(BACKENDS[backend], patched=True)), {}
    forward = adapter.settings.backend.mode == "forward"
    for op in set(DERIVATIVES) - ({"pullback", "hvp", "hessian"} if forward else set()):
        function = summed if OPERATORS[op].needs_scalar else waves
        point = point_for(function, op)
        for options in ways(op):
            variant = Implementation("f", function, "variant")
            operation = make_operation(adapter, variant, point, op, options)
            operation.complete()
            call = operation.bind(operation.signature.put(point))
            call()  # a second call must find all that the first did
            outcome = operation.read(call())
            errors[f"{op} {options}"] = max(
                np.abs(as_numbers(outcome) - closed_form(op, point)).max(),
                np.abs(outcome.value - function(np, *map(point.inputs.get, "xzA"))).max(),
            )
    return errors


@pytest.mark.parametrize(
    "backend",
    [
        pytest.param(name, marks=pytest.mark.slow) if name in SLOW else name
        for name, backend in BACKENDS.items()
        if backend.mode != "rule" and not backend.operators and not backend.family.packages
    ],
)
def test_every_operator_gives_its_closed_form_in_every_order_and_chunk(backend):
    errors = in_a_fresh_process(errors_on, backend)
    assert len(errors) >= 5
    assert {way: error for way, error in errors.items() if not error < 1e-13} == {}


def check_of(function, implementation, op, dtype="float64", backend="numpy-rule", **params):
    points = [point_for(function, op, dtype, seed, **params) for seed in (0, 1)]
    return checking.check(function, implementation, op, *points, backend)


def real_inputs(rng, n=30, m=20):
    return {"x": rng.normal(size=n), "A": rng.normal(size=(m, n)) / 3}


def real_waves(xp, x, A):
    return xp.sin(A @ x)


def real_sum(xp, x, A):
    return xp.sum(real_waves(xp, x, A))


def rule_for(op, spoil):
    def rule(xp, x, A, tangent=None, cotangent=None):
        jacobian, hessian = np.cos(A @ x)[:, None] * A, -A.T @ (np.sin(A @ x)[:, None] * A)
        if op in ("vjp", "pullback"):
            derivative = cotangent @ jacobian
        else:
            derivative = hessian if OPERATORS[op].order == 2 else jacobian
            derivative = derivative if tangent is None else derivative @ tangent
        value = (real_sum if OPERATORS[op].needs_scalar else real_waves)(xp, x, A)
        return spoil(derivative) if op == "pullback" else (value, spoil(derivative))

    return Implementation("rule", rule, "rule", op=op)


def one_entry_flipped(derivative):
    derivative.flat[np.argsort(np.abs(derivative), axis=None)[derivative.size // 2]] *= -1
    return derivative


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("op", DERIVATIVES[1:])
def test_each_operators_rule_passes_when_right_and_fails_when_not(op, dtype):
    function = real_sum if OPERATORS[op].needs_scalar else real_waves

    def checked(spoil):
        return check_of(function, rule_for(op, spoil), op, dtype, make=real_inputs, wrt="x")

    right = checked(lambda derivative: derivative)
    assert (right.fault, right.notes) == (None, [])
    assert right.rel_error < (1e-8 if dtype == "float64" else 1e-5)
    assert f"the {OPERATORS[op].noun} is off by" in checked(one_entry_flipped).fault
    assert "is off by" in checked(lambda derivative: 1.001 * derivative).fault
    assert "shape" in checked(lambda derivative: derivative[1:]).fault
    assert "NaN" in checked(lambda derivative: derivative * np.nan).fault


SECOND_ORDER = {
    "linear": lambda xp, x, A: xp.sum(A @ x),
    "kinked": lambda xp, x, A: xp.sum(xp.maximum(A @ x, 0) ** 2) + xp.sum(xp.abs(x)),
    "near an edge": lambda xp, x, A: xp.sum(xp.log(x * x + 1e-6)),
    "with a large offset": lambda xp, x, A: 1e6 + real_sum(xp, x, A),
}


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", SECOND_ORDER)
def test_hard_second_derivatives_raise_no_false_alarm_and_hide_no_fault(name, dtype):
    function = SECOND_ORDER[name]
    options = {"backend": "autograd-reverse", "make": real_inputs, "wrt": "x", "m": 3000}

    def bent(xp, x, A):  # the same value and gradient, and another Hessian
        gap = x - xp.stop_gradient(x)
        return function(xp, x, A) + 300 * xp.sum(gap * gap)

    right, wrong = (
        check_of(function, Implementation("f", each, "variant"), "hvp", dtype, **options)
        for each in (function, bent)
    )
    assert right.fault is None
    assert "Hessian-vector product" in wrong.fault


@pytest.mark.parametrize(
    ("op", "backend"),
    [
        ("jacobian", "autograd-reverse"),
        ("jacobian", "autograd-forward"),
        ("hessian", "autograd-reverse"),
    ],
)
def test_an_estimated_matrix_is_checked_on_the_lines_that_it_computed(op, backend):
    function = real_sum if op == "hessian" else real_waves
    options = {"backend": backend, "make": real_inputs, "wrt": "x", "n": 150, "m": 150}

    def halved(xp, x, A):
        return function(xp, (x + xp.stop_gradient(x)) / 2, A)

    right, wrong = (
        check_of(function, Implementation("f", each, "variant"), op, **options)
        for each in (function, halved)
    )
    assert (right.fault, right.derivative_norm) == (None, None)
    assert right.rel_error < 1e-7
    assert "is off by" in wrong.fault


def test_the_orders_are_ranked_side_by_side_with_one_tangent(project):
    shown = project.bench(
        "run --problem gmm --size tiny --op hvp --backend autograd,numba-rule --out run.jsonl"
    ).stdout
    *cells, rule = sorted(project.lines("run.jsonl", "cell"), key=lambda cell: cell["backend"])
    assert {(cell["backend"], cell["options"]["order"]) for cell in cells} == {
        ("autograd-forward", "forward-over-reverse"),
        *(("autograd-reverse", order) for order in ORDERS),
    }
    assert all(order in shown for order in ORDERS)
    assert max(map(len, shown.splitlines())) <= 100
    norms = [cell["derivative_norm"] for cell in cells]
    assert norms == pytest.approx([norms[0]] * 4, rel=1e-12)
    assert 'op="hvp"' in rule["reason"]


def test_a_matrix_too_large_to_hold_is_refused_with_its_size(project):
    [cell] = project.cells(
        "run --problem embedding --param vocab=20000 --op hessian --backend autograd-forward", 1
    )
    assert cell["status"] == "oom"
    assert "1,000,000 × 1,000,000 numbers, 7.28 TiB" in cell["reason"]
    assert "--op hvp" in cell["reason"]


def test_the_reference_works_through_the_transforms(project):
    project.write(
        "p.py",
        """
        import gradmark

        @gradmark.problem(lambda rng: {"x": rng.normal(size=(4, 3))}, wrt="x")
        def everything(xp, x):
            def step(total, row):
                slope = xp.grad(lambda y: xp.sum(xp.sin(y) * xp.stop_gradient(y * row)))(row)
                return total + xp.checkpoint(xp.tanh)(slope), total
            total, earlier = xp.scan(step, xp.zeros(3), x)
            return xp.sum(total) + xp.sum(xp.vmap(lambda row: row @ row)(earlier))

        @gradmark.problem(lambda rng: {"x": rng.normal(size=3)}, wrt="x")
        def bad_rule(xp, x):
            sin = xp.custom_vjp(xp.sin)
            sin.defvjp(lambda x: (xp.sin(x), x), lambda x, g: (g * xp.sin(x),))
            return xp.sum(sin(x))

        @gradmark.problem(lambda rng: {"x": rng.normal(size=3)}, wrt="x")
        def bad_inner_rule(xp, x):
            return xp.sum(xp.grad(lambda y: bad_rule(xp, y))(x))

        @gradmark.problem(lambda rng: {"x": rng.normal(size=3)}, wrt="x")
        def good_rule(xp, x):
            sin = xp.custom_vjp(lambda scale, x: xp.sin(scale * x), nondiff_argnums=(0,))
            sin.defvjp(lambda s, x: (xp.sin(s * x), s * xp.cos(s * x)), lambda s, d, g: (g * d,))
            return xp.sum(sin(2.0, x) ** 2)
        """,
    )
    backends = "--backend torch-reverse,autograd-reverse"
    cells = project.cells(
        f"check --problem p.py:everything,p.py:bad_rule,p.py:bad_inner_rule {backends}", 1
    )
    assert [(cell["problem"], cell["status"]) for cell in cells] == [
        *[("everything", "ok")] * 2,
        *[("bad_rule", "wrong")] * 2,
        *[("bad_inner_rule", "wrong")] * 2,
    ]
    assert "it stops a gradient (at p.py:7" in " ".join(cells[0]["notes"])
    assert cells[0]["rel_error"] < 1e-9
    second = "--op hvp --option order=reverse-over-reverse"
    cells = project.cells(f"check --problem p.py:good_rule {backends} {second}")
    assert [cell["status"] for cell in cells] == ["ok", "ok"]


def test_options_and_operators_that_do_not_fit_say_so(project):
    assert "Did you mean forward-over-reverse" in project.refusal(
        "run --problem gemm --op hvp --option order=forward-over-revrse"
    )
    [cell] = project.cells("check --problem gemm --op pullback --backend torch-forward", 1)
    assert (cell["status"], "--op vjp" in cell["reason"]) == ("unsupported", True)


@pytest.mark.parametrize("op", ["jacobian", "jvp"])
def test_a_small_outputs_derivative_is_judged_by_its_own_size(op):
    def function(xp, x, A):
        return xp.stack([1e9 * xp.sum(x * x), xp.sin(x[0])])

    def frozen(xp, x, A):
        return xp.stack([1e9 * xp.sum(x * x), xp.sin(xp.stop_gradient(x[0]))])

    options = {"backend": "autograd-forward", "make": real_inputs, "wrt": "x"}
    right, wrong = (
        check_of(function, Implementation("f", each, "variant"), op, **options)
        for each in (function, frozen)
    )
    assert right.fault is None
    assert "of output 1 is off by" in wrong.fault


def test_a_kinked_second_derivative_is_still_checked_closely():
    def huber(xp, x, A):
        return xp.sum(xp.where(xp.abs(A @ x) < 1, (A @ x) ** 2 / 2, xp.abs(A @ x) - 0.5))

    def checked(factor):
        def rule(xp, x, A, tangent):
            return huber(xp, x, A), factor * A.T @ ((np.abs(A @ x) < 1) * (A @ tangent))

        written = Implementation("rule", rule, "rule", op="hvp")
        return check_of(huber, written, "hvp", make=real_inputs, wrt="x", m=20_000)

    assert checked(1).fault is None
    assert "is off by" in checked(1.005).fault


def test_a_chunked_jacobian_holds_little_more_than_itself():
    point = point_for(real_waves, "jacobian", make=real_inputs, wrt="x", n=3, m=1000)
    variant = Implementation("f", real_waves, "variant")
    adapter = load_adapter(Settings(BACKENDS["autograd-reverse"]))
    operation = make_operation(adapter, variant, point, "jacobian", {"chunk": 4})
    operation.complete()
    assert peak_on_cpu(BoundCall(operation, point).call, calls=1).size < 1e6  # m² is 8 MB


def test_an_estimate_does_not_scale_up_the_forward_pass_that_all_rows_share(monkeypatch):
    clock = [0.0]

    def slow_start(xp, x, A):
        clock[0] += 0.9
        return real_waves(xp, x, A)

    def warm_up(call):  # the forward pass takes 0.9 s, and the sampled rows 0.1 s
        clock[0] = 0.0
        _, made = call()
        return clock[0] + 0.1 * isinstance(made, list)

    monkeypatch.setattr(timing, "warm_up", warm_up)
    point = point_for(real_waves, "jacobian", make=real_inputs, wrt="x", m=640)
    adapter = load_adapter(Settings(BACKENDS["autograd-reverse"]))
    operation = make_operation(
        adapter, Implementation("f", slow_start, "variant"), point, "jacobian"
    )
    assert operation.share == 0.1
    assert time_share(BoundCall(operation, point)) == pytest.approx(1 / 1.9)


def test_a_checkpoint_under_mixed_orders_is_torchs_limit_and_no_error(project):
    command = "check --problem ode --size tiny --variant checkpointed --op hvp"
    cells = project.cells(f"{command} --backend torch-reverse")
    statuses = {cell["options"]["order"]: cell["status"] for cell in cells}
    assert statuses == dict(zip(ORDERS, ["unsupported", "ok", "unsupported"], strict=True))
