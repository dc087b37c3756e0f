"""The methods that the manual offers a plug-in, and how a framework's limits are worded."""

import numpy as np
import pytest

import gradmark
from gradmark.backends.jax import limits as jax_limits
from gradmark.backends.operators import make_operation
from gradmark.backends.operators.bound_call import BoundCall
from gradmark.backends.settings import Settings
from gradmark.backends.torch import limits as torch_limits
from gradmark.problems.definition import Implementation
from gradmark.problems.inputs.values import InputValues
from gradmark.problems.operators import OPERATORS

X = np.array([1.0, 2.0, 3.0])


class Differences(gradmark.Adapter):
    """The least that a plug-in writes. Central differences are exact for a square."""

    def set_up(self):
        self.device = self.steps = self.report = "a plug-in may use such names for itself"
        return gradmark.make_xp("differences", np)

    def jvp(self, f, primals, tangents):
        [x], [tangent] = primals, tangents
        return f(primals), (f((x + tangent,)) - f((x - tangent,))) / 2

    def vjp(self, f, primals):
        def pull_back(cotangent):
            columns = [self.jvp(f, primals, (unit,))[1] for unit in np.eye(len(X))]
            return (np.array([np.sum(cotangent * column) for column in columns]),)

        return f(primals), pull_back


def squares(xp, x):
    return xp.sum(x * x)


def derivative_on(kind, op, function=squares, mode="reverse", compiled=False):
    """With the seed of the operator, or 1 if it has none."""
    family = gradmark.Family("numpy", f"{__name__}:{kind.__name__}", install="")
    adapter = kind(Settings(gradmark.Backend("plug-in", family, mode, "", compiled=compiled)))
    point = InputValues({"x": X}, ("x",)).cast("float64").seeded(OPERATORS[op], (), 0)
    operation = make_operation(adapter, Implementation("f", function, "variant"), point, op)
    [derivative] = operation.read(BoundCall(operation, point).call()).derivative
    return derivative, point.seeds[0] if point.seeds else 1


@pytest.mark.parametrize(
    ("op", "mode"),
    [
        ("gradient", "reverse"),
        ("gradient", "forward"),
        ("vjp", "reverse"),
        ("pullback", "reverse"),
        ("jacobian", "reverse"),
    ],
)
def test_the_two_modes_are_all_that_a_plug_in_needs(op, mode):
    derivative, seed = derivative_on(Differences, op, mode=mode)
    np.testing.assert_allclose(derivative.ravel(), 2 * X * seed)


@pytest.mark.parametrize("mode", ["reverse", "forward"])
def test_they_give_it_xp_grad_too(mode):
    def steepness(xp, x):
        return squares(xp, xp.grad(lambda y: squares(xp, y), mode)(x))

    np.testing.assert_allclose(derivative_on(Differences, "gradient", steepness)[0], 8 * X)


@pytest.mark.parametrize(
    ("method", "op"),
    [
        ("put", "gradient"),
        ("get", "gradient"),
        ("wait", "gradient"),
        ("gradient", "gradient"),
        ("compile", "gradient"),
        ("vector_jacobian", "vjp"),
        ("pullback", "pullback"),
        ("batch", "jacobian"),
        ("compile", "step"),
    ],
)
def test_an_operator_uses_the_method_that_a_plug_in_overrides(method, op):
    class OverriddenError(Exception):
        pass

    def override(self, *arguments):
        raise OverriddenError

    with pytest.raises(OverriddenError):
        derivative_on(type("Own", (Differences,), {method: override}), op, compiled=True)


@pytest.mark.parametrize(
    ("limits", "message", "with_xp", "native"),
    [
        (
            jax_limits,
            "Reverse-mode differentiation does not work for lax.while_loop",
            "xp.while_loop with max_steps",
            "jax.lax.scan",
        ),
        (
            torch_limits,
            "torch.compile with aot_autograd does not currently support double backward",
            "xp.grad",
            "torch.func.grad",
        ),
        (torch_limits, "step must be greater than zero", "xp.flip", "torch.flip"),
        (
            torch_limits,
            "vmap: It looks like you're attempting to use a Tensor in data-dependent control flow",
            "xp.while_loop with max_steps",
            "torch.where",
        ),
    ],
)
def test_a_remedy_is_in_the_terms_that_the_code_was_written_in(limits, message, with_xp, native):
    assert with_xp in limits.remedy(RuntimeError(message), is_xp_code=True).words("command")
    words = limits.remedy(RuntimeError(message), is_xp_code=False).words("command")
    assert native in words
    assert "xp" not in words
