"""What a cell's own worker checks: all that can be told of a result without a reference."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gradmark.backends.errors import MalformedResultError
from gradmark.backends.operators.bound_call import BoundCall
from gradmark.backends.operators.operation import Outcome
from gradmark.checking.directions import norm, real_entries
from gradmark.checking.judge import summed_up
from gradmark.checking.verdicts import CallSummary, Fault
from gradmark.problems.dtypes import host_dtype, least_precise
from gradmark.problems.inputs.values import InputValues, dtype_for

CHANGES_INPUTS = "it changes its inputs: work on a copy"


def examine(
    bound: BoundCall, result: Any, point: InputValues, number: int
) -> tuple[CallSummary, Outcome]:
    """`result` is what the bound call has just returned at `point`."""
    try:
        outcome = bound.operation.read(result)
    except MalformedResultError as error:
        return CallSummary(number, fault=Fault(str(error))), Outcome(None)
    arrays, noun = outcome.numbers, bound.operation.task.operator.noun
    is_whole, size = bound.operation.share == 1, math.hypot(*map(norm, arrays))
    wide = {array.dtype.name for array in arrays if array.dtype != dtype_for(array, bound.dtype)}
    wide = set() if point.own_dtypes else wide
    narrowest = least_precise([bound.dtype, *point.own_dtypes.values()])
    call = CallSummary(
        number,
        _digest(outcome),
        _malformed(outcome, point, noun, host_dtype(narrowest), size),
        is_whole=is_whole,
        notes=[f"it returns a {each} {noun} for {bound.dtype} inputs" for each in wide],
    )
    if bound.has_changed(point):
        return replace(call, fault=Fault(CHANGES_INPUTS)), outcome
    if outcome.value is not None and outcome.value.dtype.kind != "c":
        call = replace(call, value=summed_up(outcome.value))
    return replace(call, derivative_norm=size if arrays and is_whole else None), outcome


def fault_in_job_call(outcome: Outcome, variables: Sequence[Any]) -> str | None:
    """A job whose loss blows up is its own affair."""
    assert outcome.value is not None
    for got, like in zip(outcome.derivative or [], variables, strict=True):
        if got.shape != tuple(like.shape):
            return f"has shape {got.shape}, and should have its input's, {tuple(like.shape)}"
        if np.isfinite(outcome.value).all() and not np.isfinite(got).all():
            return "is NaN or infinite, though the value is not"
    return None


def _digest(outcome: Outcome) -> str:
    digest = hashlib.sha256()
    arrays = [*outcome.numbers, *(outcome.state or {}).values()]
    if outcome.matrix is not None:
        arrays += [outcome.matrix.indices, outcome.matrix.indptr]
    for array in (outcome.value, outcome.lines, outcome.entries, *arrays):
        if array is not None:
            digest.update(f"{array.dtype}{array.shape}".encode())
            digest.update(real_entries(array).data)
    return digest.hexdigest()


def _malformed(
    outcome: Outcome, point: InputValues, noun: str, dtype: str, size: float
) -> Fault | None:
    value, arrays = outcome.value, outcome.numbers
    if value is not None and value.dtype.kind == "c":
        return Fault("the value is complex: return its real part")
    if value is not None and not np.isfinite(value).all():
        return Fault(f"the value is {summed_up(value)}, and should be finite")
    likes = [np.asarray(value, dtype)] if outcome.pushed else point.variables
    names = [""] * len(likes) if len(likes) == 1 else [f" of {n}" for n in point.variable_names]
    for got, like, name in zip(arrays, likes, names, strict=False):
        scalars = outcome.pushed and got.size == like.size == 1
        is_matrix = outcome.lines is not None or outcome.matrix is not None
        if not is_matrix and got.shape != like.shape and not scalars:
            whose = "value" if outcome.pushed else "input"
            cause = ": it is transposed" * (got.shape == like.shape[::-1])
            shapes = f"has shape {got.shape}, and should have its {whose}'s, {like.shape}"
            return Fault(f"the {noun}{name} {shapes}{cause}")
        # Forward mode's tangent has the dtype of the value, which the function may have cast.
        is_cast = outcome.pushed and value is not None and value.dtype == "float32"
        wanted = np.dtype(dtype_for(like, "float32" if is_cast else dtype))
        if got.dtype.kind != wanted.kind or got.itemsize < wanted.itemsize:
            return Fault(
                f"the {noun}{name} is {got.dtype}, and should be {wanted}: use the input's dtype"
            )
    if math.isfinite(size):
        return None
    bad = sum(np.count_nonzero(~np.isfinite(array)) for array in arrays)
    entries = f"{bad:,} of {sum(array.size for array in arrays):,} entries"
    return Fault(f"the {noun} is NaN or infinite in {entries}", "not finite")
