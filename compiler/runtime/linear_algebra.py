"""Stacks of row-major matrices, through the BLAS and LAPACK that SciPy comes with.

Those are column-major, so they see the transpose of each matrix.
"""

from typing import Any

import numpy as np

from gradmark.compiler.runtime.allocating import allocate
from gradmark.compiler.runtime.building import (
    VOID,
    Operand,
    Pointer,
    Status,
    as_value,
    call,
    either,
    external,
    fail_if,
    frame,
    loop,
    only_if,
)
from gradmark.compiler.runtime.memory import copy, fill, read_at, write_at
from gradmark.compiler.runtime.values import Value, llvm_type

FROM_SCIPY = "gradmark_scipy_"  # before a routine's name, in the object code
MAX_BLAS_LENGTH = 2**31 - 1
TILE = 16  # rows and columns that are transposed together


def _fortran(name: str, dtype: Any, *arguments: Pointer | Operand | str | float) -> None:
    """It takes each argument by address: a str is a letter, and a float is of the dtype."""
    addresses = []
    for argument in arguments:
        if isinstance(argument, Pointer):
            addresses.append(argument)
            continue
        if isinstance(argument, str):
            value = as_value(np.uint8(ord(argument)))
        elif isinstance(argument, float):
            value = as_value(dtype.type(argument))
        else:
            fail_if(as_value(argument) > MAX_BLAS_LENGTH, Status.TOO_LARGE_FOR_BLAS)
            value = as_value(argument).to(np.int32)
        addresses.append(Pointer(frame().slot(llvm_type(value.dtype)), value.dtype))
        write_at(addresses[-1], value)
    external(f"{FROM_SCIPY}{'s' if dtype == np.float32 else 'd'}{name}", VOID, *addresses)


def _letter(is_transposed: bool) -> str:
    return "T" if is_transposed else "N"


def matrix_product(
    out: Pointer,
    a: Pointer,
    b: Pointer,
    batch: Operand,
    m: Operand,
    k: Operand,
    n: Operand,
    is_a_transposed: bool,
    is_b_transposed: bool,
) -> None:
    m, k, n = map(as_value, (m, k, n))
    a_width, b_width = m if is_a_transposed else k, k if is_b_transposed else n
    letters = _letter(is_b_transposed), _letter(is_a_transposed)

    def multiply() -> None:
        for at in loop(0, batch):
            factors = b + at * k * n, b_width, a + at * m * k, a_width
            _fortran("gemm", out.dtype, *letters, n, m, k, 1.0, *factors, 0.0, out + at * m * n, n)

    either((m > 0) & (k > 0) & (n > 0), multiply, lambda: fill(out, m * n * batch, 0))


def triangular_solve(
    out: Pointer,
    a: Pointer,
    b: Pointer,
    batch: Operand,
    m: Operand,
    n: Operand,
    is_lower: bool,
    has_unit_diagonal: bool,
    is_transposed: bool,
) -> None:
    m, n = as_value(m), as_value(n)
    letters = "U" if is_lower else "L", _letter(is_transposed), "U" if has_unit_diagonal else "N"
    with only_if((m > 0) & (n > 0)):
        copy(out, b, m * n * batch)
        for at in loop(0, batch):
            matrices = a + at * m * m, m, out + at * m * n, n
            _fortran("trsm", out.dtype, "R", *letters, n, m, 1.0, *matrices)


def cholesky(out: Pointer, a: Pointer, batch: Operand, m: Operand) -> None:
    with only_if(as_value(m) > 0):
        call(_cholesky_of_each, out, a, batch, m)


def _cholesky_of_each(out: Pointer, a: Pointer, batch: Value, m: Value) -> None:
    copy(out, a, batch * m * m)
    info = allocate(np.int32, 1)
    for at in loop(0, batch):
        factor = out + at * m * m
        _fortran("potrf", out.dtype, "U", m, factor, m, info)
        last = read_at(factor + (m * m - 1))  # a NaN ends up here, and not every LAPACK reports it
        has_failed = (read_at(info) != 0) | (last != last)
        for row in loop(0, m):
            with only_if(has_failed, is_likely=False):
                fill(factor + row * m, row + 1, out.dtype.type(np.nan))
            fill(factor + (row * m + row + 1), m - row - 1, 0)


def lu(out: Pointer, a: Pointer, batch: Operand, m: Operand) -> None:
    with only_if(as_value(m) > 0):
        call(_lu_of_each, out, a, batch, m)


def _lu_of_each(out: Pointer, a: Pointer, batch: Value, m: Value) -> None:
    by_column, swaps, info = allocate(a.dtype, m * m), allocate(np.int32, m), allocate(np.int32, 1)
    for at in loop(0, batch):
        factors = out + at * (m + 1) * m
        call(_transpose_square, by_column, a + at * m * m, m)
        _fortran("getrf", out.dtype, m, m, by_column, m, swaps, info)
        call(_transpose_square, factors, by_column, m)
        order = factors + m * m
        for row in loop(0, m):
            write_at(order + row, row)
        for row in loop(0, m):
            one, other = order + row, order + (read_at(swaps + row).to(np.int64) - 1)
            first, second = read_at(one), read_at(other)
            write_at(one, second)
            write_at(other, first)


def _transpose_square(out: Pointer, a: Pointer, m: Value) -> None:
    for first in loop(0, m, TILE):
        last = (first + TILE < m).where(first + TILE, m)
        for column in loop(0, m):
            for row in loop(first, last):
                write_at(out + (column * m + row), read_at(a + (row * m + column)))
