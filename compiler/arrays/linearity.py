"""Finds the part of a custom rule that depends on its derivatives, and checks that it is linear."""

from collections.abc import Iterable, Sequence
from typing import NoReturn

from gradmark.compiler.arrays import control, refusals, tensors
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.walking import in_order

# For each operation that can be linear, the arguments in which it is not.
_FIXED: dict[str, tuple[int, ...]] = {
    **dict.fromkeys("add subtract negative multiply to_float matrix_product ruled".split(), ()),
    **dict.fromkeys("view reshape sum concatenate gather vmap".split(), ()),
    **dict.fromkeys("update_slice scatter_add scatter_set where select".split(), ()),
    **dict.fromkeys("state entered final stacked chosen".split(), ()),
    "divide": (1,),
    "triangular_solve": (0,),
}
_PRODUCTS = ("multiply", "matrix_product")


def refuse(name: str, cause: str, x: Tensor | None = None) -> NoReturn:
    refusals.refuse(f"the custom rule of {name}, {cause}", None if x is None else x.line)


def operands(x: Tensor) -> Sequence[Tensor]:
    """A rule within the rule is not applied to a derivative: only its value counts."""
    return x.args[:1] if x.op == "ruled" else x.args


def linear_part(
    name: str, results: Sequence[Tensor], placeholders: Iterable[Tensor]
) -> dict[Tensor, None]:
    """The tensors that depend on the placeholders, each after its arguments."""
    given = [each for each in placeholders if each.kind == "float"]
    ordered = in_order(results, operands)
    found = control.dependents(ordered, given, operands)
    for x in ordered:
        if x not in found or x.op == "placeholder":
            continue
        places = [at for at, each in enumerate(x.args) if each in found]
        is_square = x.op in _PRODUCTS and len(places) > 1
        if x.op not in _FIXED or is_square or any(at in _FIXED[x.op] for at in places):
            cause = f"which is not linear in the derivative that it is given (it uses {x.op})"
            refuse(name, cause, x)
    return dict.fromkeys(x for x in ordered if x in found)


def is_zero(x: Tensor) -> bool:
    if x.op in ("view", "reshape", "negative", "to_float", "gather", "sum", "divide", "ruled"):
        return is_zero(x.args[0])
    if x.op in ("add", "subtract", "concatenate"):
        return all(map(is_zero, x.args))
    if x.op in _PRODUCTS:
        return any(map(is_zero, x.args))
    if x.op == "captured":
        return not x.array.any()
    return bool(tensors.number_in(x) == 0)
