"""A rough count of the work in an equation."""

import math
from typing import Any

from gradmark.acceleration.partition import Prices, Work
from gradmark.compiler.arrays.products import is_large_product
from gradmark.compiler.frontends.jax import jaxprs

# XLA fuses element-wise work, but runs each operation of a loop's body on its own.
XLA = Prices(operation_s=1e-7, entry_s=3e-10, indexed_s=3e-9, region_s=2e-6)
WHILE_STEPS = 100  # a guess, as only running it would tell
CHEAP = {"broadcast_in_dim", "reshape", "squeeze", "transpose", "iota", "convert_element_type"}
MIN_STACKED_SIDE = 8
ENTRIES_IN_AN_INDEX = 2  # a row is moved at about this many entries for the price of one index
# In multiples of the cube of a matrix's side.
FACTORISATIONS = {"cholesky": 1, "lu": 1, "qr": 4, "eigh": 10, "svd": 20, "eig": 40, "schur": 40}
# In multiples of the work of adding two arrays.
DEAR = {"random_bits": 20, "sort": 200, "fft": 20}


def size_of(variable: Any) -> int:
    return math.prod(getattr(variable.aval, "shape", ()))  # a token has no shape


def work_of(equation: Any) -> Work:
    name = equation.primitive.name
    if name == "gather" or name.startswith("scatter"):
        moved = size_of(equation.outvars[0] if name == "gather" else equation.invars[2])
        return Work(indexed=size_of(equation.invars[1]) + moved / ENTRIES_IN_AN_INDEX)
    if name == "dot_general":
        return Work(multiply_adds=math.prod(_sides(equation)))
    if name == "conv_general_dilated":
        filters = equation.invars[1]
        features = filters.aval.shape[equation.params["dimension_numbers"].rhs_spec[0]]
        return Work(multiply_adds=size_of(equation.outvars[0]) * size_of(filters) / (features or 1))
    if name in FACTORISATIONS:
        side = min(equation.invars[0].aval.shape[-2:])
        return Work(multiply_adds=FACTORISATIONS[name] * size_of(equation.invars[0]) * side)
    if name == "triangular_solve":
        matrix, right = equation.invars
        return Work(multiply_adds=matrix.aval.shape[-1] * size_of(right))
    if name in CHEAP:
        return Work(operations=0)
    if name in ("slice", "dynamic_slice"):
        return Work(entries=size_of(equation.outvars[0]))
    if name == "dynamic_update_slice":
        return Work(entries=size_of(equation.invars[1]))
    if body := inside(equation):
        return sum(map(work_of, body), Work(operations=0)).times(_runs(equation))
    entries = max(map(size_of, [*equation.invars, *equation.outvars]), default=0)
    return Work(entries=entries * DEAR.get(name, 1))


def large_products(equation: Any) -> Work:
    """The part of its work that a kernel does no better than XLA."""
    if equation.primitive.name == "dot_general":
        _, *sides = _sides(equation)
        is_large = is_large_product(*sides) or stacked_products(equation) > 0
        return work_of(equation) if is_large else Work(operations=0)
    return sum(map(large_products, inside(equation)), Work(operations=0)).times(_runs(equation))


def stacked_products(equation: Any) -> int:
    """How many products of stacks of wide matrices it has."""
    if equation.primitive.name != "dot_general":
        return sum(map(stacked_products, inside(equation)))
    stack, *sides = _sides(equation)
    shortest, middle, _ = sorted(sides)
    return int(stack > 1 and shortest >= MIN_STACKED_SIDE and middle >= 2 * MIN_STACKED_SIDE)


def inside(equation: Any) -> list[Any]:
    """The equations of its bodies."""
    return [each for body in jaxprs.inside(equation) for each in jaxprs.equations(body)]


def _runs(equation: Any) -> float:
    """How often each of its bodies runs."""
    name = equation.primitive.name
    if name == "scan":
        return int(equation.params["length"])
    if name == "cond":
        return 1 / len(equation.params["branches"])
    return WHILE_STEPS if name == "while" else 1


def _sides(product: Any) -> tuple[int, int, int, int]:
    """How many matrices are stacked, and their rows, inner length and columns."""
    (summed, their_summed), (stacked, their_stacked) = product.params["dimension_numbers"]
    ours, theirs = (each.aval.shape for each in product.invars)
    return (
        math.prod(ours[axis] for axis in stacked),
        math.prod(n for axis, n in enumerate(ours) if axis not in (*summed, *stacked)),
        math.prod(ours[axis] for axis in summed),
        math.prod(
            n for axis, n in enumerate(theirs) if axis not in (*their_summed, *their_stacked)
        ),
    )
