"""CasADi's two modes, and the functions that change what they give."""

from collections.abc import Sequence
from typing import Any

import casadi
import numpy as np
from casadi import MX

from gradmark.backends.casadi.array import Symbolic, asarray, is_active
from gradmark.backends.casadi.closures import OPTIONS, Closure, are_data, arrays_in, refilled
from gradmark.backends.casadi.shapes import broadcast_to
from gradmark.backends.types import Arrays, PullBack
from gradmark.backends.xp.transforms import Ruled
from gradmark.problems.definition import Function
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.trees import Tree

RULED = "custom_vjp"  # the name of a function with a rule, which CasADi's errors quote


def _inlined(inputs: Sequence[MX], outputs: Sequence[MX], operands: Sequence[MX]) -> list[MX]:
    """It copies the graph. Where two copies have the same operands, `cse` makes them one again."""
    copies: list[MX] = casadi.Function("inlined", inputs, outputs, OPTIONS).call(operands, True)
    return copies


def vjp_with_aux(f: Function, primals: Arrays) -> tuple[Any, PullBack, Any]:
    arrays = [asarray(each) for each in primals]
    closure = Closure(lambda *moved: f(moved), arrays)
    operands = closure.operands(arrays)
    value, aux = closure.results(_inlined(closure.inputs, closure.outputs, operands))

    def pull_back(cotangent: Any) -> Arrays:
        given = [each.column for each in arrays_in(cotangent)]
        seeds = [MX.sym("seed", each.numel()) for each in given]
        outputs, variables = closure.outputs[: len(seeds)], closure.inputs[: len(arrays)]
        [pulled] = casadi.reverse(outputs, variables, [seeds])
        columns = _inlined(closure.inputs + seeds, pulled, closure.operands(arrays) + given)
        return tuple(Symbolic(it, like.shape) for it, like in zip(columns, arrays, strict=True))

    return value, pull_back, aux


def jvp(f: Function, primals: Arrays, tangents: Arrays) -> tuple[Any, Any]:
    arrays = [asarray(each) for each in primals]
    closure = Closure(lambda *moved: f(moved), arrays)
    seeds, count = [MX.sym("seed", each.size) for each in arrays], len(closure.outputs)
    [pushed] = casadi.forward(closure.outputs, closure.inputs[: len(arrays)], [seeds])
    operands = closure.operands(arrays) + [asarray(each).column for each in tangents]
    columns = _inlined(closure.inputs + seeds, closure.outputs + pushed, operands)
    return closure.results(columns[:count]), closure.results(columns[count:])


def stop_gradient(x: Tree) -> Tree:
    def stopped(array: Symbolic) -> Symbolic:
        if not is_active(array):
            return array
        # On a symbol, since `stop_diff` would wrap all that its argument is made of.
        entries = MX.sym("x", array.size)
        return array.like(casadi.substitute(casadi.stop_diff(entries, 1), entries, array.column))

    return refilled(x, map(stopped, arrays_in(x)))


def _of_floats(f: Function, leaves: Sequence[Any]) -> tuple[Function, list[Symbolic]]:
    """A function of all the leaves as one of their float arrays, and those. Indices stay known."""
    moving = [at for at, leaf in enumerate(leaves) if getattr(leaf, "dtype", None) == np.float64]

    def of_floats(*floats: Symbolic) -> Tree:
        moved = dict(zip(moving, floats, strict=True))
        return f([moved.get(at, leaf) for at, leaf in enumerate(leaves)])

    return of_floats, [asarray(leaves[at]) for at in moving]


def checkpoint(f: Function) -> Function:
    """CasADi's reverse pass through any call computes that function again."""

    def called(*args: Tree) -> Tree:
        body, floats = _of_floats(
            lambda leaves: f(*trees.rebuild(args, leaves)), trees.leaves(args)
        )
        closure = Closure(body, floats, are_data(floats))
        return closure.results(closure.function("checkpoint").call(closure.operands(floats)))

    return called


def with_rule(ruled: Ruled, leaves: list[Any]) -> Tree:
    """The rule becomes the reverse derivative. Like any other, it repeats the forward pass."""
    body, floats = _of_floats(ruled.value, leaves)
    value = Closure(body, floats)
    count = len(floats)

    def backward(*given: Symbolic) -> list[Symbolic]:
        def pulled(moved: list[Any]) -> list[Symbolic]:
            cotangent = refilled(value.result, given[count:])
            pairs = zip(ruled.backward(ruled.forward(moved)[1], cotangent), leaves, strict=True)
            return [
                broadcast_to(0.0 if each is None else each, leaf.shape)
                for each, leaf in pairs
                if getattr(leaf, "dtype", None) == np.float64
            ]

        cotangents: list[Symbolic] = _of_floats(pulled, leaves)[0](*given[:count])
        return cotangents

    rule = Closure(backward, [*floats, *value.arrays])
    seeds = rule.inputs[count : count + len(value.arrays)]
    rules_own = rule.inputs[count + len(seeds) :]
    inputs = value.inputs + rules_own
    pulled = casadi.substitute(rule.outputs, rule.inputs[:count], value.inputs[:count])
    pulled += [MX(each.numel(), 1) for each in inputs[count:]]
    results = [MX.sym("result", casadi.Sparsity(each.numel(), 1)) for each in seeds]
    function = with_reverse(RULED, inputs, value.outputs, results + seeds, pulled, only=True)
    operands = value.operands(floats) + [each.column for each in rule.captured]
    return value.results(function.call(operands))


def with_reverse(
    name: str, inputs: list[MX], outputs: list[MX], further: list[MX], pulled: list[MX], only: bool
) -> casadi.Function:
    """A function whose reverse derivative is `pulled`, and which may have `only` that.

    That derivative's `further` inputs are the function's results, and then their cotangents.
    """
    reverse = casadi.Function(f"adj1_{name}", inputs + further, pulled, {"always_inline": True})
    options = {"never_inline": True, "max_num_dir": 1, "cache": {reverse.name(): reverse}}
    if only:
        options |= {"enable_forward": False, "enable_jacobian": False}
    return casadi.Function(name, inputs, outputs, OPTIONS | options)
