"""Functions that stay whole in the graph: checkpoints, and those with derivatives of their own."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import casadi
import numpy as np
from casadi import MX

from gradmark.backends.casadi.array import Symbolic, asarray
from gradmark.backends.casadi.closures import OPTIONS, Closure, are_data, refilled
from gradmark.backends.casadi.shapes import broadcast_to
from gradmark.backends.errors import UnsupportedError
from gradmark.backends.xp.transforms import Ruled
from gradmark.diagnostics import Diagnostic
from gradmark.problems.definition import Function
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.trees import Tree

RULED = "custom_vjp"  # the name of a function with a rule, which CasADi's errors quote
Rule = tuple[list[MX], list[MX]]  # the symbols of its seeds, and what it makes of them


def with_rules(
    name: str, inputs: list[MX], outputs: list[MX], rules: dict[str, Rule], **options: Any
) -> casadi.Function:
    """The rules are named as CasADi names derivatives: "adj1" and "fwd1"."""
    results = [MX.sym("result", casadi.Sparsity(*each.shape)) for each in outputs]
    cache = {}
    for mode, (seeds, products) in rules.items():
        title, given = f"{mode}_{name}", inputs + results + seeds
        cache[title] = casadi.Function(title, given, products, OPTIONS | {"always_inline": True})
    options |= {"never_inline": True, "max_num_dir": 1, "cache": cache}
    return casadi.Function(name, inputs, outputs, OPTIONS | options)


def _is_float(leaf: Any) -> bool:
    return getattr(leaf, "dtype", None) == np.float64


def _with_floats(leaves: Sequence[Any], floats: Sequence[Symbolic]) -> list[Any]:
    """Only float arrays are passed as symbols, so that indices stay known."""
    stream = iter(floats)
    return [next(stream) if _is_float(leaf) else leaf for leaf in leaves]


def checkpoint(f: Function) -> Function:
    """CasADi's reverse pass through any call computes that function again."""

    def called(*args: Tree) -> Tree:
        leaves = trees.leaves(args)
        floats = [asarray(leaf) for leaf in leaves if _is_float(leaf)]

        def body(*given: Symbolic) -> Tree:
            return f(*trees.rebuild(args, _with_floats(leaves, given)))

        closure = Closure(body, floats, are_data(floats))
        return closure.results(closure.function("checkpoint").call(closure.operands(floats)))

    return called


def _filled(arrays: Sequence[Any], likes: Sequence[Symbolic]) -> list[Symbolic]:
    pairs = zip(arrays, likes, strict=True)
    return [broadcast_to(0.0 if each is None else each, like.shape) for each, like in pairs]


def attach(ruled: Ruled, leaves: list[Any]) -> Tree:
    """Like CasADi's own derivatives, a rule repeats what it needs of the forward pass."""
    floats = [asarray(leaf) for leaf in leaves if _is_float(leaf)]
    count = len(floats)
    value = Closure(lambda *given: ruled.value(_with_floats(leaves, given)), floats)
    if any(value.active[count:]):
        raise UnsupportedError(Diagnostic("casadi-rule-has-closure"))

    def backward(*given: Symbolic) -> list[Symbolic]:
        _, residuals = ruled.forward(_with_floats(leaves, given))
        pulled = ruled.backward(residuals, refilled(value.result, given[count:]))
        pairs = zip(pulled, leaves, strict=True)
        return _filled([each for each, leaf in pairs if _is_float(leaf)], floats)

    def forward(*given: Symbolic) -> list[Symbolic]:
        pushed = ruled.tangents(_with_floats(leaves, given), given[count:])
        return _filled(trees.leaves(pushed), value.arrays)

    traced = {"adj1": Closure(backward, [*floats, *value.arrays])}
    with suppress(UnsupportedError):  # only a translation's function can have such a rule
        traced["fwd1"] = Closure(forward, [*floats, *floats])

    # What a rule has captured is an input too, of which the function itself makes no use.
    inputs, operands, rules = list(value.inputs), value.operands(floats), {}
    for mode, rule in traced.items():
        own = len(rule.inputs) - len(rule.captured)
        inputs += rule.inputs[own:]
        operands += rule.operands([])
        products = casadi.substitute(rule.outputs, rule.inputs[:count], inputs[:count])
        rules[mode] = rule.inputs[count:own], products
    rules["adj1"][1].extend(MX(*each.shape) for each in inputs[count:])
    if "fwd1" in rules:
        rules["fwd1"][0].extend(MX.sym("seed", *each.shape) for each in inputs[count:])
    options = {"enable_forward": "fwd1" in rules, "enable_jacobian": False}
    return value.results(with_rules(RULED, inputs, value.outputs, rules, **options).call(operands))
