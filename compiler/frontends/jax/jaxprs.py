"""Reading a jaxpr, where the supported versions of JAX differ."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
from jax.extend import core


def opened(jaxpr: Any) -> tuple[Any, Sequence[Any]]:
    """The jaxpr itself, and its constants' values. Newer JAX has one class for both kinds."""
    if isinstance(jaxpr, core.ClosedJaxpr):
        return jaxpr.jaxpr, jaxpr.consts
    return jaxpr, ()


def equations(jaxpr: Any) -> Sequence[Any]:
    found: Sequence[Any] = opened(jaxpr)[0].eqns
    return found


def inside(equation: Any) -> list[Any]:
    """The jaxprs among its parameters, whatever those are named."""
    found = jax.tree.leaves(list(equation.params.values()))
    return [each for each in found if isinstance(each, core.Jaxpr | core.ClosedJaxpr)]


def primitives_in(jaxpr: Any) -> Iterator[Any]:
    """One for each equation, at any depth."""
    for equation in equations(jaxpr):
        yield equation.primitive
        for inner in inside(equation):
            yield from primitives_in(inner)


def is_jaxs_own(jaxpr: Any) -> bool:
    """Whether it is the trace of one of JAX's functions."""
    source = opened(jaxpr)[0].debug_info.func_filename or ""
    return Path(source).is_relative_to(Path(jax.__file__).parent)


def scan_counts(equation: Any) -> tuple[int, int]:
    """How many of a scan's operands are constants, and how many after them are carried."""
    if "ft_in" not in equation.params:
        return equation.params["num_consts"], equation.params["num_carry"]
    constants, carried, _ = equation.params["ft_in"].unpack()
    return len(constants), len(carried)
