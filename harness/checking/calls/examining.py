"""Sums up one result, and finds the faults that need no reference, such as a wrong shape."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gradmark.backends.errors import MalformedResultError
from gradmark.backends.operators.bound_call import BoundCall
from gradmark.backends.operators.operation import Outcome
from gradmark.checking.findings import Fault
from gradmark.checking.slopes.directions import norm, real_entries, summed_up
from gradmark.checking.summaries import CallSummary
from gradmark.diagnostics import Diagnostic, diagnostic_of
from gradmark.problems.dtypes import host_dtype, least_precise
from gradmark.problems.inputs.values import InputValues, NumpyArray, dtype_for

CHANGES_INPUTS = Fault(Diagnostic("changes-its-inputs"))


def examine(
    bound: BoundCall, result: Any, point: InputValues, number: int
) -> tuple[CallSummary, Outcome]:
    """`result` is what the bound call has just returned at `point`."""
    try:
        outcome = bound.operation.read(result)
    except MalformedResultError as error:
        return CallSummary(number, fault=Fault(diagnostic_of(error))), Outcome(None)
    arrays, noun = outcome.numbers, bound.operation.task.operator.noun
    is_whole, size = bound.operation.share == 1, math.hypot(*map(norm, arrays))
    call = CallSummary(number, _digest(outcome), is_whole=is_whole)
    if not point.own_dtypes:
        call = replace(call, notes=_notes_on_dtypes(arrays, noun, bound.dtype))
    if bound.has_changed(point):
        return replace(call, fault=CHANGES_INPUTS), outcome

    narrowest = host_dtype(least_precise([bound.dtype, *point.own_dtypes.values()]))
    fault = _fault_in_value(outcome.value) or _fault_in_form(outcome, point, noun, narrowest)
    if not fault and not math.isfinite(size):
        fault = _not_finite(arrays, noun)
    if outcome.value is not None and outcome.value.dtype.kind != "c":
        call = replace(call, value=summed_up(outcome.value))
    return replace(
        call, fault=fault, derivative_norm=size if arrays and is_whole else None
    ), outcome


def fault_in_job_call(outcome: Outcome, variables: Sequence[Any]) -> Diagnostic | None:
    """A job whose loss blows up is its own affair."""
    assert outcome.value is not None
    subject = Diagnostic("derivative-of", noun="gradient", arrays=None)
    for got, like in zip(outcome.derivative or [], variables, strict=True):
        if got.shape != tuple(like.shape):
            return _misshapen(subject, got.shape, tuple(like.shape), pushed=False)
        if np.isfinite(outcome.value).all() and not np.isfinite(got).all():
            return Diagnostic("gradient-alone-not-finite")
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


def _notes_on_dtypes(arrays: list[NumpyArray], noun: str, dtype: str) -> tuple[Diagnostic, ...]:
    others = {array.dtype.name for array in arrays if array.dtype != dtype_for(array, dtype)}
    return tuple(
        Diagnostic("returns-other-dtype", noun=noun, got=each, dtype=dtype)
        for each in sorted(others)
    )


def _fault_in_value(value: NumpyArray | None) -> Fault | None:
    if value is None:
        return None
    if value.dtype.kind == "c":
        return Fault(Diagnostic("value-is-complex"))
    if not np.isfinite(value).all():
        return Fault(Diagnostic("value-not-finite", value=str(summed_up(value))))
    return None


def _fault_in_form(outcome: Outcome, point: InputValues, noun: str, dtype: str) -> Fault | None:
    """In the shape or the dtype of any array of the derivative."""
    likes, value = point.variables, outcome.value
    if outcome.pushed:
        likes = [np.asarray(value, dtype)]
        if value is not None and value.dtype == "float32":  # the function may have cast it
            dtype = "float32"
    is_matrix = outcome.lines is not None or outcome.matrix is not None
    for got, like, name in zip(outcome.numbers, likes, point.variable_names, strict=False):
        subject = Diagnostic("derivative-of", noun=noun, arrays=name if len(likes) > 1 else None)
        are_scalars = outcome.pushed and got.size == like.size == 1
        if got.shape != like.shape and not (is_matrix or are_scalars):
            return Fault(_misshapen(subject, got.shape, like.shape, outcome.pushed))
        wanted = np.dtype(dtype_for(like, dtype))
        if got.dtype.kind != wanted.kind or got.itemsize < wanted.itemsize:
            return Fault(
                Diagnostic("too-narrow", subject=subject, got=got.dtype.name, wanted=wanted.name)
            )
    return None


def _misshapen(
    subject: Diagnostic, got: tuple[int, ...], wanted: tuple[int, ...], pushed: bool
) -> Diagnostic:
    shape, like = str(got), str(wanted)
    if pushed:
        return Diagnostic("not-shaped-like-value", subject=subject, shape=shape, wanted=like)
    if got == wanted[::-1]:
        return Diagnostic("shaped-like-transpose", subject=subject, shape=shape, wanted=like)
    return Diagnostic("not-shaped-like-input", subject=subject, shape=shape, wanted=like)


def _not_finite(arrays: list[NumpyArray], noun: str) -> Fault:
    count = sum(int(np.count_nonzero(~np.isfinite(array))) for array in arrays)
    total = sum(array.size for array in arrays)
    diagnostic = Diagnostic("derivative-not-finite", noun=noun, count=count, total=total)
    return Fault(diagnostic, "not finite")
