"""Checks that an array program is well formed. A fault is the compiler's, and never the user's."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from gradmark.compiler.arrays import control, dtypes
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.operations import OPERATIONS, REDUCTIONS
from gradmark.compiler.arrays.sizes import traced
from gradmark.compiler.arrays.symbolic import value_of
from gradmark.compiler.arrays.walking import in_order


class MalformedProgramError(Exception):
    """A front end or a rewrite has made a tensor that means nothing."""


def verify(outputs: Sequence[Tensor]) -> None:
    """Shapes are checked at the lengths that were traced."""
    if any(x.open_steps for x in outputs):
        raise MalformedProgramError("a step, a state or a row is used outside its body")
    ordered = in_order(outputs)
    states: dict[Tensor, list[Tensor]] = {}  # by their loop's step
    for x in ordered:
        if x.op == "state":
            states.setdefault(x.args[0], []).append(x)
    for x in ordered:
        try:
            _require(dtypes.is_supported(x.dtype), "its dtype is not supported")
            _require(all(n >= 0 for n in _shape(x)), "a length is negative")
            _check_of(x.op)(x, *x.args)
            if x.op in ("scan", "while"):
                for state in states.get(x.args[0], []):
                    _require_alike(state, control.states_of(x)[0][state.detail[0]])
        except (MalformedProgramError, IndexError, TypeError, ValueError) as error:
            where = f", from {x.line[0]}:{x.line[1]}" if x.line else ""
            raise MalformedProgramError(f"{x.op} of shape {_shape(x)}{where}: {error}") from None


def _check_of(op: str) -> Callable[..., None]:
    if op in OPERATIONS:
        return _element_wise
    _require(op in _CHECKS, "there is no such operation")
    return _CHECKS[op]


def _require(holds: Any, otherwise: str) -> None:
    if not holds:
        raise MalformedProgramError(otherwise)


def _number(number: Any) -> Any:
    return traced(value_of(number))


def _shape(x: Tensor) -> tuple[int, ...]:
    return tuple(map(_number, x.shape))


def _require_type(x: Tensor, shape: Iterable[int], dtype: Any) -> None:
    found, wanted = (x.dtype, _shape(x)), (dtype, tuple(shape))
    _require(found == wanted, "it has {} {} in place of {} {}".format(*found, *wanted))


def _require_alike(model: Tensor, *others: Tensor) -> None:
    for each in others:
        _require_type(each, _shape(model), model.dtype)


def _require_indices(indices: Sequence[Tensor], count: int, shape: tuple[int, ...]) -> None:
    _require(len(indices) == count, f"it has {len(indices)} indices in place of {count}")
    for index in indices:
        _require(index.kind == "int", "an index is not of integers")
        _require_type(index, shape, index.dtype)


def _require_op(x: Tensor, *ops: str) -> None:
    _require(x.op in ops, f"it takes a {' or a '.join(ops)}, and not a {x.op}")


def _leaf(x: Tensor) -> None:
    if x.op == "captured":
        _require(x.array.shape == _shape(x), "its array has another shape")
    elif x.op != "argument":
        _require(x.ndim == (1 if x.op == "iota" else 0), "it has the wrong number of axes")


def _element_wise(x: Tensor, *args: Tensor) -> None:
    operation = OPERATIONS[x.op]
    if x.op in ("where", "select"):
        _require_type(args[0], _shape(x), dtypes.BOOL)
        args = args[1:]
    for each in args:
        _require_type(each, _shape(x), args[0].dtype)
    _require(operation.takes in (None, args[0].kind), f"it does not take {args[0].dtype}")
    if operation.gives:
        _require(x.kind == operation.gives, f"it does not give {x.dtype}")
    else:
        _require_alike(args[0], x)


def _reduction(x: Tensor, terms: Tensor) -> None:
    _require([*x.detail] == sorted({*x.detail} & {*range(terms.ndim)}), "its axes are not in order")
    _require_type(x, (n for at, n in enumerate(_shape(terms)) if at not in x.detail), terms.dtype)


def _view(x: Tensor, source: Tensor) -> None:
    _require(x.dtype == source.dtype, "it changes the dtype")
    for length, (axis, start, step) in zip(_shape(source), x.detail, strict=True):
        count = 1 if axis is None else _shape(x)[axis]
        ends = _number(start), _number(start) + _number(step) * (count - 1)
        _require(0 in _shape(x) or all(0 <= it < length for it in ends), "it leaves its source")


def _reshape(x: Tensor, source: Tensor) -> None:
    _require(x.dtype == source.dtype, "it changes the dtype")
    _require(math.prod(_shape(x)) == math.prod(_shape(source)), "it changes the size")


def _concatenate(x: Tensor, *parts: Tensor) -> None:
    [axis], shape = x.detail, _shape(x)
    lengths = [_shape(part)[axis] for part in parts]
    _require(sum(lengths) == shape[axis], "its parts' lengths do not add up")
    for part, length in zip(parts, lengths, strict=True):
        _require_type(part, (*shape[:axis], length, *shape[axis + 1 :]), x.dtype)


def _gather(x: Tensor, source: Tensor, *indices: Tensor) -> None:
    _require(x.dtype == source.dtype, "it changes the dtype")
    _require_indices(indices, source.ndim, _shape(x))


def _scatter(x: Tensor, target: Tensor, values: Tensor, is_kept: Tensor, *indices: Tensor) -> None:
    _require_alike(target, x)
    _require_type(values, _shape(is_kept), x.dtype)
    _require_type(is_kept, _shape(values), dtypes.BOOL)
    _require_indices(indices, x.ndim, _shape(values))


def _update_slice(x: Tensor, target: Tensor, window: Tensor, *starts: Tensor) -> None:
    _require_alike(target, x)
    _require_type(window, (min(it) for it in zip(_shape(window), _shape(x), strict=True)), x.dtype)
    _require_indices(starts, x.ndim, ())


def _matrix_product(x: Tensor, a: Tensor, b: Tensor) -> None:
    *stack, rows, inner = _shape(a)
    _require_type(b, (*stack, inner, _shape(b)[-1]), a.dtype)
    _require_type(x, (*stack, rows, _shape(b)[-1]), a.dtype)


def _triangular_solve(x: Tensor, a: Tensor, b: Tensor) -> None:
    _matrix_product(b, a, x)
    _require_alike(b, x)


def _factor(x: Tensor, a: Tensor) -> None:
    *stack, rows, columns = _shape(a)
    _require(rows == columns and a.kind == "float", "it takes square matrices of floats")
    _require_type(x, (*stack, rows + 1 if x.op == "lu" else rows, columns), a.dtype)


def _vmap(x: Tensor, y: Tensor, row: Tensor) -> None:
    _require_op(row, "row")
    _require_type(x, (_shape(x)[0], *_shape(y)), y.dtype)


def _entered(x: Tensor, step: Tensor, operand: Tensor) -> None:
    _require_op(step, "step")
    _require_alike(operand, x)


def _required(x: Tensor, operand: Tensor, holds: Tensor) -> None:
    _require_alike(operand, x)
    _require_type(holds, (), dtypes.BOOL)


def _loop(x: Tensor, step: Tensor, decider: Tensor, *states: Tensor) -> None:
    _require_op(step, "step")
    _require_type(decider, (), dtypes.INT64 if x.op == "scan" else dtypes.BOOL)
    first, following = control.states_of(x)
    for before, after in zip(first, following, strict=True):
        _require_alike(before, after)
    outside = [*first, decider] if x.op == "scan" else first
    _require(all(step not in it.open_steps for it in outside), "its start depends on its own step")
    if x.op == "scan" and decider.op == "constant":
        _require(0 <= _number(decider.detail[0]) <= _number(x.detail[0]), "it passes its length")


def _final(x: Tensor, loop: Tensor) -> None:
    _require_op(loop, "scan", "while")
    _require_alike(control.states_of(loop)[0][x.detail[0]], x)


def _stacked(x: Tensor, loop: Tensor, y: Tensor) -> None:
    _require_op(loop, "scan")
    _require_type(x, (_number(loop.detail[0]), *_shape(y)), y.dtype)


def _cond(x: Tensor, index: Tensor, *steps: Tensor) -> None:
    _require_type(index, (), dtypes.INT64)
    _require(index.open_steps.isdisjoint(steps), "its index depends on its own branch")
    for step in steps:
        _require_op(step, "step")


def _chosen(x: Tensor, choice: Tensor, *ys: Tensor) -> None:
    _require_op(choice, "cond")
    _require_alike(x, *ys)
    steps = {*choice.args[1:]}
    for y, step in zip(ys, choice.args[1:], strict=True):
        _require(y.open_steps & steps <= {step}, "a branch uses another one's work")


_CHECKS: dict[str, Callable[..., None]] = {
    **dict.fromkeys(["argument", "constant", "captured", "iota", "step", "row"], _leaf),
    **dict.fromkeys(REDUCTIONS, _reduction),
    "view": _view,
    "reshape": _reshape,
    "concatenate": _concatenate,
    "gather": _gather,
    "strict_index": lambda x, index: _require_indices([x, index], 2, _shape(x)),
    "scatter_add": _scatter,
    "scatter_set": _scatter,
    "update_slice": _update_slice,
    "matrix_product": _matrix_product,
    "triangular_solve": _triangular_solve,
    "cholesky": _factor,
    "lu": _factor,
    "required": _required,
    "vmap": _vmap,
    "state": lambda x, step: _require_op(step, "step"),
    "entered": _entered,
    "scan": _loop,
    "while": _loop,
    "final": _final,
    "stacked": _stacked,
    "cond": _cond,
    "chosen": _chosen,
}
