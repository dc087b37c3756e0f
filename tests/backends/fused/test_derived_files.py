"""A file from `bench derive` gives the loss's own answer, or raises."""

import ast
import inspect
import math
import runpy
import subprocess
import sys
import textwrap
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from generated import DERIVE, by_jax, derived_file, kernel_of_a_file

from gradmark.backends.fused import input_checks
from gradmark.backends.fused.wrappers import WRAPPERS
from gradmark.compiler.targets.library import binding_sources, defined_in, pasted, runtime_sources

LENGTHS = (1, 40, 41, 300, 1000, 1001, 20_000)
# Each loss, and lengths that its file must take when it is derived at 1000. It may refuse others.
OF_A_LENGTH = {
    "xp.sum(x**2) / min(len(x), 100)": (300, 20_000),
    "xp.sum(x**2) / max(x.shape[0], 256)": (300, 20_000),
    "xp.mean(x**2) if len(x) > 500 else xp.sum(x**2)": (1001, 20_000),
    "xp.sum(x**2) * (2 if len(x) == 41 else 3)": (40, 20_000),
    "xp.sum(x**2) * {300: 2}.get(len(x), 1)": (),
    "xp.sum(x**2) / math.ceil(len(x) / 8192)": (),
    "xp.sum(x**2) / round(len(x) / 700 + 1)": (),
    "xp.mean(x[:100] ** 2) + xp.sum(x[-100:] ** 3)": (300, 20_000),
    "xp.sum(x[: len(x) // 3] ** 2)": (40, 41, 20_000),
    "xp.sum(x[int(0.8 * len(x)) :] ** 2)": (),
    "xp.sum((x[1:] - x[:-1]) ** 2) * np.log(len(x)) / math.sqrt(x.size)": (40, 41, 20_000),
    "xp.sum(x**2) * len(x) ** -0.3": (1, 40, 20_000),
    "xp.var(x[::2]) + xp.sum(x * xp.arange(len(x)))": (40, 41, 20_000),
}


@pytest.mark.parametrize("written_in", ["xp", "jax"])
@pytest.mark.parametrize("expression", OF_A_LENGTH)
def test_another_length_is_right_or_refused(expression, written_in):
    loss = eval(f"lambda xp, x: {expression}", {"math": math, "np": np})
    kernel, taken = kernel_of_a_file(loss, np.ones(1000), written_in=written_in), set()
    for length in LENGTHS:
        x, direction = np.random.default_rng(length).normal(size=(2, length))
        try:
            value, gradient = kernel(x)
        except ValueError:
            continue
        taken.add(length)
        slope = (loss(np, x + 1e-5 * direction) - loss(np, x - 1e-5 * direction)) / 2e-5
        assert value == pytest.approx(loss(np, x), rel=1e-10), length
        assert gradient @ direction == pytest.approx(slope, rel=1e-5, abs=1e-8), length
    assert taken >= {1000, *OF_A_LENGTH[expression]}


@pytest.mark.parametrize("written_in", ["xp", "jax"])
def test_lengths_that_are_equal_by_chance_may_part(written_in):
    def loss(xp, x, i):
        return xp.mean(x[i] ** 2) + xp.mean(x) * len(i)

    rng = np.random.default_rng(0)
    kernel = kernel_of_a_file(loss, np.ones((50, 2)), np.arange(50), written_in=written_in)
    arrays = rng.normal(size=(9, 2)), rng.integers(-9, 9, 70)
    for ours, theirs in zip(kernel(*arrays), by_jax(loss, *arrays), strict=True):
        np.testing.assert_allclose(ours, theirs)


NETWORK = """
def inputs(rng, n=50):
    model = {"layers": [rng.normal(size=(2, 2))], "bias": rng.normal(size=2)}
    data = {"x": rng.normal(size=(n, 2)), "i": rng.integers(0, n, 20, dtype="int32")}
    return {"model": model, **data, "scale": 2.0, "weights": None}

@gradmark.problem(inputs, wrt="model")
def network(xp, model, x, i, scale, weights):
    h = x[i] + model["bias"] + model.get("shift", 0)
    for each in model["layers"]:
        h = xp.tanh(h @ each)
    return scale * xp.sum(h if weights is None else weights * h) / max(len(x), 3)
"""
X, MODEL = np.arange(6).reshape(3, 2) / 5, {"layers": [np.eye(2)], "bias": np.zeros(2)}
USUAL = {"model": MODEL, "x": X, "i": np.array([0, 2]), "scale": 2.0, "weights": None}
VALUE = 2 * np.tanh(X[[0, 2]]).sum() / 3
SLOPE_OF_THE_BIAS = 2 * (np.cosh(X[[0, 2]]) ** -2).sum(0) / 3


@pytest.fixture(scope="module")
def for_torch(shared_project):
    return derived_file(shared_project, NETWORK, "--for torch")


@pytest.fixture(scope="module")
def for_jax(shared_project):
    return derived_file(shared_project, NETWORK, "--for jax")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"model": MODEL | {"layers": [np.eye(2)] * 2}}, "layers"),
        ({"model": MODEL | {"shift": np.ones(2)}}, "keys"),
        ({"model": MODEL | {"bias": np.zeros(3)}}, "shape"),
        ({"i": np.array([True, False, True])}, "bool"),
        ({"i": np.array([0.0, 2.0])}, "float64"),
        ({"i": np.array([0, 2**40])}, "int32"),
        ({"x": X + 1j}, "complex"),
        ({"x": np.ma.masked_less(X, 0.5)}, "MaskedArray"),
        ({"x": X[:2], "i": np.array([0])}, "lengths"),
        ({"scale": 3.0}, "scale"),
        ({"weights": 0.0}, "weights"),
        ({"weight": np.ones(2)}, "weight"),
    ],
)
def test_inputs_of_another_kind_are_refused(for_jax, change, words):
    assert for_jax["value_and_grad"](**USUAL)[0] == pytest.approx(VALUE)
    with pytest.raises(ValueError, match=words):
        for_jax["value_and_grad"](**USUAL | change)


def test_the_wrapper_for_jax_needs_no_x64(for_jax):
    def loss(bias, **others):
        return for_jax["loss"](**USUAL | {"model": MODEL | {"bias": bias}} | others)

    with jax.enable_x64(False):
        gradient = jax.jit(jax.grad(loss))(jnp.zeros(2))
        assert gradient.dtype == np.float32
        np.testing.assert_allclose(gradient, SLOPE_OF_THE_BIAS, rtol=1e-6)
        with pytest.raises(ValueError, match=r"scale = 2 is compiled in"):
            jax.grad(lambda scale: loss(jnp.zeros(2), scale=scale))(2.0)
        with pytest.raises(ValueError, match="only for model"):
            jax.grad(lambda x: loss(jnp.zeros(2), x=x))(jnp.asarray(X))


def loss_of_the_bias(rule):
    return lambda bias: rule["loss"](**USUAL | {"model": MODEL | {"bias": bias}})


def plain_loss_of_the_bias(bias):
    return 2 * jnp.tanh(X[[0, 2]] + bias).sum() / 3


def descent(loss):
    def step(bias, _):
        return bias - jax.grad(loss)(bias), loss(bias)

    return lambda bias: jax.lax.scan(step, bias, length=3)


def summed_in_a_scan(loss):
    def step(total, bias):
        return total + loss(bias), None

    return lambda bias: jax.lax.scan(step, 0.0, jnp.stack([bias, -bias]))[0]


JAX_TRANSFORMS = {
    "jit": jax.jit,
    "grad": jax.value_and_grad,
    "jvp": lambda f: lambda bias: jax.jvp(f, [bias], [bias + 1]),
    "jacfwd": jax.jacfwd,
    "vmap": lambda f: lambda bias: jax.vmap(jax.grad(f))(jnp.stack([bias, 2 * bias])),
    "grad of vmap": lambda f: jax.grad(lambda it: jax.vmap(f)(jnp.stack([it, 2 * it])).prod()),
    "grad in scan": descent,
    "grad of scan": lambda f: jax.grad(summed_in_a_scan(f)),
    "checkpoint": lambda f: jax.grad(jax.checkpoint(f)),
}


@pytest.mark.parametrize("name", JAX_TRANSFORMS)
def test_the_wrapper_for_jax_is_a_native_call_under_each_transform(for_jax, name):
    ours, theirs = map(JAX_TRANSFORMS[name], (loss_of_the_bias(for_jax), plain_loss_of_the_bias))
    with jax.enable_x64(True):
        bias = jnp.array([0.3, -0.1])
        text = jax.jit(ours).lower(bias).as_text()
        assert "@gradmark_" in text and "callback" not in text
        results = map(jax.tree.leaves, (ours(bias), theirs(bias)))
        for found, expected in zip(*results, strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-12, strict=True)


def test_the_wrapper_for_jax_raises_for_what_it_cannot_do(for_jax):
    loss, bias = loss_of_the_bias(for_jax), jnp.zeros(2)
    for second in (jax.hessian(loss), jax.grad(lambda it: descent(loss)(it)[0].sum())):
        with pytest.raises(ValueError, match="no second derivative"):
            second(bias)
    with pytest.raises(ValueError, match=r"second derivative|cannot be differentiated"):
        jax.hessian(summed_in_a_scan(loss))(bias)
    of_the_data = summed_in_a_scan(lambda x: for_jax["loss"](**USUAL | {"x": x}))
    for derivative in (jax.grad, jax.jacfwd):
        with pytest.raises(ValueError, match="only for model"):
            derivative(of_the_data)(jnp.asarray(X))
    of_the_indices = jax.jit(lambda i: for_jax["loss"](**USUAL | {"i": i}))
    with jax.enable_x64(True):
        assert of_the_indices(np.array([0, 2])) == pytest.approx(VALUE)
        for i, words in [([0, 3], "out of range"), ([0, 2**32], "do not fit")]:
            with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=words):
                of_the_indices(np.array(i)).block_until_ready()


def test_results_have_the_dtypes_of_the_inputs_in_numpy_and_jax(for_jax):
    model, x = jax.tree.map(lambda each: each.astype(np.float32), (MODEL, X))
    for data, widest in [(x, np.float32), (X, np.float64)]:
        inputs = USUAL | {"x": data}
        with jax.enable_x64(True):
            by_the_wrapper = jax.value_and_grad(
                lambda it, inputs=inputs: for_jax["loss"](**inputs | {"model": it})
            )(model)
        for value, gradient in (
            by_the_wrapper,
            for_jax["value_and_grad"](**inputs | {"model": model}),
        ):
            assert (value.dtype, gradient["bias"].dtype) == (widest, np.float32)
            np.testing.assert_allclose(gradient["bias"], SLOPE_OF_THE_BIAS, rtol=1e-6)


def test_results_have_the_dtypes_of_the_inputs_in_torch(for_torch):
    import torch

    bias = torch.zeros(2, dtype=torch.float32, requires_grad=True)
    model = {"layers": [torch.eye(2, dtype=torch.float32)], "bias": bias}
    for dtype in (torch.float32, torch.float64):
        value = for_torch["loss"](**USUAL | {"model": model, "x": torch.tensor(X, dtype=dtype)})
        [gradient] = torch.autograd.grad(value, bias)
        assert (value.dtype, gradient.dtype) == (dtype, torch.float32)
        assert value.item() == pytest.approx(VALUE)


OF_A_DTYPE = """
    import numpy as np, {framework}

    def inputs(rng):
        return {{"w": {w}, "x": {x}, "i": np.arange(9), "shift": 0.5}}

    @gradmark.problem(inputs, wrt=["w", "shift"])
    def loss({xp}w, x, i, shift):
        return (w[i] * x + shift).sum()
"""


@pytest.mark.parametrize(
    ("framework", "w", "x", "dtype"),
    [
        ("numpy", "rng.random(9, 'float32')", "rng.random(9, 'float32')", "float32"),
        ("numpy", "rng.random(9, 'float32')", "rng.random(9)", "float64"),
        ("jax", "jax.numpy.ones(9)", "rng.random(9)", "float32"),
        ("torch", "torch.rand(9)", "torch.rand(9)", "float32"),
    ],
)
def test_a_file_has_the_dtype_of_the_problems_inputs(project, framework, w, x, dtype):
    xp = "xp, " if framework == "numpy" else ""
    source = OF_A_DTYPE.format(framework=framework, w=w, x=x, xp=xp)
    rule = derived_file(project, source, "--for jax" if framework == "jax" else "")
    assert rule["kernel"]().output_dtypes == [dtype, dtype, dtype]
    if framework == "jax":
        with jax.enable_x64(False):
            value = rule["loss"](w=jnp.arange(9.0), x=np.ones(9), i=np.full(9, -1), shift=0.5)
            with pytest.raises(ValueError, match="do not fit"):
                rule["loss"](w=jnp.arange(9.0), x=np.ones(9), i=np.full(9, 2**32), shift=0.5)
        assert value == 9 * 8.5


@pytest.mark.parametrize("target", ["jax", "torch"])
def test_no_two_parts_of_a_file_share_a_name(target):
    checks = inspect.getsource(input_checks)
    imports, bodies = pasted([checks, *runtime_sources(), *binding_sources(target)])
    assert "gradmark" not in "".join(imports)
    assert repeated_names("\n".join([*imports, WRAPPERS[target].source, *bodies])) == []


def test_the_wrapper_for_torch_loses_no_gradient_and_needs_none(for_torch):
    import torch

    bias, x = torch.zeros(2, requires_grad=True), torch.nn.Parameter(torch.tensor(X))
    usual = USUAL | {"model": MODEL | {"bias": bias}}
    for_torch["loss"](**usual).backward()
    np.testing.assert_allclose(bias.grad, SLOPE_OF_THE_BIAS, rtol=1e-6)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert for_torch["loss"](**usual | {"x": x}).item() == pytest.approx(VALUE)
    with pytest.raises(ValueError, match="only for model"):
        for_torch["loss"](**usual | {"x": x})
    with pytest.raises(ValueError, match="scale = 2 is compiled in"):
        for_torch["loss"](**usual | {"scale": torch.nn.Parameter(torch.tensor(2.0))})


WITHOUT_GRADMARK = """
import sys
sys.modules.update(gradmark=None, jax=None, torch=None)
import numpy as np, rule
value, gradient = rule.value_and_grad(rate=np.array(0.5), x=np.ones(3))
print(value, gradient)
"""


def test_a_file_with_a_loop_stands_alone(project):
    source = """
    @gradmark.problem(lambda rng: {"rate": rng.random(()), "x": rng.random(300)}, wrt="rate")
    def loss(xp, rate, x):
        return xp.scan(lambda level, seen: (rate * level + seen, None), 0 * rate, x)[0]
    """
    derived_file(project, source)
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_GRADMARK], cwd=project.folder)
    assert printed.split() == [b"1.75", b"2.0"]  # r² + r + 1, and 2r + 1
    assert repeated_names((project.folder / "rule.py").read_text()) == []


def repeated_names(text):
    imported = [
        alias.asname or alias.name
        for statement in ast.parse(text).body
        if isinstance(statement, ast.Import | ast.ImportFrom)
        for alias in statement.names
    ]
    return [name for name, n in Counter([*defined_in(text), *imported]).items() if n > 1]


def test_a_loss_that_minds_the_dtype_or_the_order_of_keys_refuses_another(project):
    source = """
    import numpy as np

    @gradmark.problem(lambda rng: {"p": {"a": rng.random(9), "b": rng.random(9)}}, wrt="p")
    def loss(xp, p):
        first, second = p.values()
        eps = 1e-7 if "32" in str(first.dtype) else 1e-16
        return xp.sum(xp.log(first + eps) * second)
    """
    rule, ones = derived_file(project, source)["value_and_grad"], np.ones(3)
    assert rule(p={"a": 0 * ones, "b": ones})[0] == pytest.approx(3 * math.log(1e-16))
    with pytest.raises(ValueError, match="in turn"):
        rule(p={"b": ones, "a": ones})
    with pytest.raises(ValueError, match="float32"):
        rule(p={"a": ones.astype(np.float32), "b": ones})


def test_dicts_whose_values_are_paired_up_keep_their_order(project):
    source = """
    def inputs(rng):
        return {name: {key: rng.random(9) for key in "ab"} for name in ("p", "prior")}

    @gradmark.problem(inputs, wrt="p")
    def loss(xp, p, prior):
        return sum(xp.sum(a * b) for a, b in zip(p.values(), prior.values()))
    """
    rule, p = derived_file(project, source)["value_and_grad"], {"a": np.ones(1), "b": np.zeros(1)}
    assert rule(p=p, prior=p)[0] == 1
    with pytest.raises(ValueError, match="in turn"):
        rule(p=p, prior={"b": p["b"], "a": p["a"]})


def test_a_penalty_on_every_parameter_takes_the_keys_as_jax_sorts_them(project):
    source = """
    @gradmark.problem(lambda rng: {"p": {key: rng.random(9) for key in "wab"}}, wrt="p")
    def loss(xp, p):
        return xp.sum(p["w"]) + sum(xp.sum(each**2) for each in p.values())
    """
    loss = derived_file(project, source, "--for jax")["loss"]
    gradient = jax.grad(lambda p: loss(p=p))(dict.fromkeys("wab", jnp.ones(1)))
    assert jax.tree.map(lambda each: each.item(), gradient) == {"w": 3, "a": 2, "b": 2}


def test_only_a_file_that_is_as_it_was_derived_is_replaced(project):
    source = """
    @gradmark.problem(lambda rng: {"x": rng.normal(size=9)}, wrt="x")
    def loss(xp, x):
        return xp.sum(x**POWER)
    """
    for power in (2, 3):
        rule = derived_file(project, source.replace("POWER", str(power)))
        assert rule["value_and_grad"](x=np.full(1, 2.0))[0] == 2**power
    written = (path := project.folder / "rule.py").read_text()
    for edited in (written + "\nmine = 1\n", written.replace("\nimport ", "\nimport os, ", 1)):
        path.write_text(edited)
        assert "edited" in project.refusal(DERIVE)
        assert path.read_text() == edited


def test_the_settings_of_a_pytree_class_and_a_function_are_compiled_in(project):
    source = """
    import dataclasses, jax

    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Layer:
        w: jax.Array
        power: int = dataclasses.field(metadata={"static": True})

    def inputs(rng):
        return {"layer": Layer(rng.random(9), 2), "activation": jax.nn.relu}

    @gradmark.problem(inputs, wrt="layer")
    def loss(layer, activation):
        return jax.numpy.sum(activation(layer.w) ** layer.power)
    """
    rule = derived_file(project, source)["value_and_grad"]
    layer = runpy.run_path(str(project.folder / "p.py"))["Layer"]
    value, gradient = rule(layer=layer(np.arange(3.0), 2), activation=jax.nn.relu)
    assert (value, gradient.w.tolist()) == (5, [0, 2, 4])
    with pytest.raises(ValueError, match="settings"):
        rule(layer=layer(np.arange(3.0), 3))
    namesake = {}
    exec("def relu(x): return abs(x)", namesake)
    for other in (jnp.tanh, namesake["relu"]):
        with pytest.raises(ValueError, match="activation"):
            rule(layer=layer(np.arange(3.0), 2), activation=other)


def test_the_summary_and_the_file_say_which_lengths_are_compiled_in(project):
    source = """
        def inputs(rng):
            return {"x": rng.normal(size=30), "y": rng.normal(size=20)}

        @gradmark.problem(inputs, wrt="x")
        def loss(xp, x, y):
            return xp.sum(x**2) / float(len(x)) * xp.mean(y)
    """
    project.write("p.py", "import gradmark\n", textwrap.dedent(source))
    words = "These lengths are compiled in, and no others are taken: x (30 rows)."
    assert words in project.bench(DERIVE).stdout
    assert words in runpy.run_path(str(project.folder / "rule.py"))["__doc__"]
