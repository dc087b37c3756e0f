"""Custom derivative rules, as tensors that the generator's own reverse mode can follow.

A rule gives its result's tangent as a linear function of its arguments' tangents. With the
arguments themselves in place of their tangents, that function has the very gradient that the rule
means. `ruled` joins it to the value. A reverse rule is transposed into such a function first.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

from gradmark.backends.xp import transforms
from gradmark.compiler.arrays import indexing, symbolic, tensors
from gradmark.compiler.arrays.tensors import Tensor, apply, as_tensor
from gradmark.compiler.arrays.walking import in_order
from gradmark.problems.definition import Function
from gradmark.problems.inputs import trees

# For each operation that can be linear, the arguments in which it is not.
_FIXED: dict[str, tuple[int, ...]] = {
    **dict.fromkeys("add subtract negative multiply to_float".split(), ()),
    **dict.fromkeys("view reshape sum concatenate gather".split(), ()),
    "divide": (1,),
    "where": (0,),
}


def ruled(value: Any, linear: Any) -> Tensor:
    """It has the first one's value, and the second one's gradient."""
    return apply("ruled", value, linear)


def held(x: Any) -> Any:
    """With no gradient."""
    return ruled(x, 0) if moves(x) else x


def moves(x: Any) -> bool:
    return isinstance(x, Tensor) and x.moves


def placeholder(shape: Sequence[Any], dtype: Any) -> Tensor:
    """For a tangent or a cotangent, while a rule is traced."""
    return Tensor("placeholder", (), tuple(shape), tensors.checked(dtype))


def refuse(name: str, cause: str) -> NoReturn:
    tensors.refuse(f"the custom rule of {name}, {cause}")


def from_tangents(
    name: str, values: Sequence[Tensor], tangents: Sequence[Tensor], given: Mapping[Tensor, Tensor]
) -> list[Tensor]:
    """The results of a forward rule. `given` has the argument for each placeholder."""
    made = dict(given)
    for x in _linear_part(name, tangents, [*given]):
        if x not in given:
            made[x] = replace(x, args=tuple(made.get(each, each) for each in x.args))
    pairs = zip(values, tangents, strict=True)
    return [ruled(value, made[it]) if it in made else value for value, it in pairs]


def from_cotangents(
    name: str,
    values: Sequence[Tensor],
    placeholders: Sequence[Tensor],
    pulled: Sequence[tuple[Tensor, Tensor]],
) -> list[Tensor]:
    """The results of a reverse rule. `pulled` pairs each cotangent that it gives with its owner."""
    linear = _linear_part(name, [cotangent for cotangent, _ in pulled], placeholders)
    tangents: dict[Tensor, Tensor] = {}

    def add(x: Tensor, tangent: Tensor) -> None:
        if x in linear:
            tangents[x] = tangents[x] + tangent if x in tangents else tangent
        elif not _is_zero(x):
            refuse(name, "whose result is not in proportion to its cotangent")

    for cotangent, argument in pulled:
        if not symbolic.shapes_agree(cotangent.shape, argument.shape):
            refuse(name, f"which gives the shape {cotangent.shape} for {argument.shape}")
        add(cotangent, argument)
    for x in reversed(linear):
        if x.op != "placeholder" and x in tangents:
            for argument, tangent in _transposed(name, x, tangents[x], linear):
                add(argument, tangent)
    pairs = zip(values, placeholders, strict=True)
    return [ruled(value, tangents[it]) if it in tangents else value for value, it in pairs]


def custom_vjp(fun: Function, nondiff_argnums: Sequence[int] = ()) -> transforms.CustomVjp:
    name = getattr(fun, "__name__", "an xp.custom_vjp")
    return transforms.CustomVjp(partial(_attach, name), fun, nondiff_argnums)


def _attach(name: str, call: transforms.Ruled, leaves: list[Any]) -> Any:
    if not any(map(moves, leaves)):
        return call.value(leaves)
    result, residuals = call.forward([*map(held, leaves)])
    values = [as_tensor(each) for each in trees.leaves(result) if each is not None]
    placeholders = [placeholder(each.shape, each.dtype) for each in values]

    def like_result(arrays: Sequence[Tensor]) -> Any:
        stream = iter(arrays)
        return trees.map_leaves(lambda each: None if each is None else next(stream), result)

    cotangents = call.backward(residuals, like_result(placeholders))
    pairs = zip(cotangents, leaves, strict=True)
    pulled = [(as_tensor(it), leaf) for it, leaf in pairs if it is not None and moves(leaf)]
    if any(map(moves, [*values, *(it for it, _ in pulled)])):
        refuse(name, "which uses a variable that is not among its arguments")
    return like_result(from_cotangents(name, values, placeholders, pulled))


def _linear_part(
    name: str, results: Sequence[Tensor], placeholders: Sequence[Tensor]
) -> dict[Tensor, None]:
    """The tensors that depend on the placeholders, each after its arguments."""
    linear = dict.fromkeys(each for each in placeholders if each.kind == "float")
    found = in_order(results)
    for x in found:
        if not (places := [at for at, each in enumerate(x.args) if each in linear]):
            continue
        is_square = x.op == "multiply" and len(places) > 1
        if x.op not in _FIXED or is_square or any(at in _FIXED[x.op] for at in places):
            refuse(name, f"which is not linear in the derivative that it is given (it uses {x.op})")
        linear[x] = None
    return linear


def _is_zero(x: Tensor) -> bool:
    if x.op in ("view", "reshape", "negative", "to_float"):
        return _is_zero(x.args[0])
    if x.op == "multiply":
        return any(map(_is_zero, x.args))
    return bool(tensors.number_in(x) == 0)


def _transposed(
    name: str, x: Tensor, tangent: Tensor, linear: Mapping[Tensor, None]
) -> Iterator[tuple[Tensor, Tensor]]:
    first, last = x.args[0], x.args[-1]
    if x.op in ("add", "subtract"):
        yield first, tangent
        yield last, tangent if x.op == "add" else -tangent
    elif x.op == "negative":
        yield first, -tangent
    elif x.op == "multiply":
        yield (first, tangent * last) if first in linear else (last, tangent * first)
    elif x.op == "divide":
        yield first, tangent / last
    elif x.op == "where":
        yield x.args[1], apply("where", first, tangent, 0)
        yield last, apply("where", first, 0, tangent)
    elif x.op in ("reshape", "to_float"):
        yield first, tensors.reshape(tangent, first.shape)
    elif x.op == "sum":
        kept = [axis for axis in range(first.ndim) if axis not in x.detail]
        yield first, tensors.placed(tangent, first.shape, kept)
    elif x.op == "concatenate":
        [axis], start = x.detail, 0
        for part in x.args:
            yield part, tensors.along(tangent, axis, slice(start, start + part.shape[axis]))
            start += part.shape[axis]
    elif x.op == "view":
        yield first, _unviewed(name, x, tangent)
    else:
        refuse(name, "which indexes its cotangent with an array")


def _unviewed(name: str, view: Tensor, tangent: Tensor) -> Tensor:
    """Summed where the view repeats its source, and padded with zeros where it leaves some out."""
    source = view.args[0]
    axes = [axis for axis, _, _ in view.detail if axis is not None]
    if len({*axes}) < len(axes) or any(abs(step) != 1 for _, _, step in view.detail):
        refuse(name, "which takes a diagonal or a strided slice of its cotangent")
    repeated = [axis for axis in range(view.ndim) if axis not in axes]
    result = tensors.reduce("sum", tangent, repeated) if repeated else tangent
    result = indexing.transpose(result, [sorted(axes).index(axis) for axis in axes])
    result = result.reshape([1 if it is None else view.shape[it] for it, _, _ in view.detail])
    for axis, (_, start, step) in enumerate(view.detail):
        count = result.shape[axis]
        if step < 0:
            result, start = tensors.along(result, axis, slice(None, None, -1)), start - count + 1
        result = tensors.padded(result, 0, axis, start, source.shape[axis] - start - count)
    return result
