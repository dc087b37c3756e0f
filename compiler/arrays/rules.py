"""Custom derivative rules, as tensors that the generator's own reverse mode can follow.

A rule gives its result's tangent as a linear function of its arguments' tangents. With the
arguments themselves in place of their tangents, that function has the very gradient that the rule
means. `ruled` joins it to the value. A reverse rule is transposed into such a function first.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from gradmark.compiler.arrays import calls, linearity, refusals, symbolic, whole
from gradmark.compiler.arrays.linearity import refuse
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.tensors import apply, cast
from gradmark.compiler.arrays.transposing import transposed
from gradmark.compiler.arrays.walking import in_order

__all__ = [
    "from_cotangents",
    "from_tangents",
    "held",
    "masked",
    "moves",
    "placeholder",
    "refuse",
    "ruled",
]


def ruled(value: Any, linear: Any) -> Tensor:
    """It has the first one's value, and the second one's gradient."""
    return apply("ruled", value, linear)


@calls.kept_as(whole.held)
def held(x: Any) -> Any:
    """With no gradient."""
    return ruled(x, 0) if moves(x) else x


@calls.kept_as(whole.masked)
def masked(x: Tensor, is_kept: Tensor) -> Tensor:
    """For the linear function of a rule: its slope is one or zero."""
    return x * cast(is_kept, x.dtype)


def moves(x: Any) -> bool:
    return isinstance(x, Tensor) and x.moves


def placeholder(shape: Sequence[Any], dtype: Any) -> Tensor:
    """For a tangent or a cotangent, while a rule is traced."""
    return Tensor("placeholder", (), tuple(shape), refusals.checked(dtype))


def from_tangents(
    name: str, values: Sequence[Tensor], tangents: Sequence[Tensor], given: Mapping[Tensor, Tensor]
) -> list[Tensor]:
    """The results of a forward rule. `given` has the argument for each placeholder."""
    linear = linearity.linear_part(name, [*values, *tangents], given)
    if any(value in linear for value in values):
        refuse(name, "whose value depends on the tangents")
    # One loop may give both a value and its tangent, so the values are made again too.
    both = _with_arguments([*values, *tangents], given, linear)
    return [
        ruled(value, made) if tangent in linear else value
        for value, made, tangent in zip(
            both[: len(values)], both[len(values) :], tangents, strict=True
        )
    ]


def _with_arguments(
    results: Sequence[Tensor], given: Mapping[Tensor, Tensor], linear: Mapping[Tensor, None]
) -> list[Tensor]:
    made = dict(given)
    for x in in_order(results, linearity.operands):
        if x.op == "ruled" and (x in linear or x.args[0] in made):
            made[x] = made.get(x.args[0], x.args[0])
        elif any(each in made for each in x.args):
            made[x] = replace(x, args=tuple(made.get(each, each) for each in x.args))
    return [made.get(each, each) for each in results]


def from_cotangents(
    name: str,
    values: Sequence[Tensor],
    placeholders: Sequence[Tensor],
    pulled: Sequence[tuple[Tensor, Tensor]],
) -> list[Tensor]:
    """The results of a reverse rule. `pulled` pairs each cotangent that it gives with its owner."""
    linear = linearity.linear_part(name, [cotangent for cotangent, _ in pulled], placeholders)
    tangents: dict[Tensor, Tensor] = {}

    def add(x: Tensor, tangent: Tensor) -> None:
        if x in linear:
            tangents[x] = tangents[x] + tangent if x in tangents else tangent
        elif not linearity.is_zero(x):
            refuse(name, "whose result is not in proportion to its cotangent")

    for cotangent, argument in pulled:
        if not symbolic.shapes_agree(cotangent.shape, argument.shape):
            refuse(name, f"which gives the shape {cotangent.shape} for {argument.shape}")
        add(cotangent, argument)
    for x in reversed(linear):
        if x.op != "placeholder" and x in tangents:
            for argument, tangent in transposed(name, x, tangents[x], linear):
                add(argument, tangent)
    pairs = zip(values, placeholders, strict=True)
    return [ruled(value, tangents[it]) if it in tangents else value for value, it in pairs]
