"""Compares JAX functions, as the compiler takes them, with JAX itself. Many go in one program."""

import contextlib
from collections.abc import Callable
from functools import cache, cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gradmark.compiler.arrays.replay_jax import QUICK_COMPILATION
from gradmark.compiler.arrays.sizes import traced
from gradmark.compiler.compiling import Fused
from gradmark.compiler.expressions.interpreter import interpret

TOLERANCE = {"float32": 2e-5, "float64": 1e-12}


class Outcome(NamedTuple):
    values: list  # of a function's results
    gradients: list  # for its float arguments


@contextlib.contextmanager
def in_dtype(dtype):
    """Through the configuration, which all versions of JAX have."""
    before = jax.config.read("jax_enable_x64")
    jax.config.update("jax_enable_x64", dtype == "float64")
    try:
        yield
    finally:
        jax.config.update("jax_enable_x64", before)


@cache
def quick_compilation():
    """XLA's older emitters take a third of the time, in the versions that still have them."""
    older = QUICK_COMPILATION | {"xla_cpu_use_fusion_emitters": False}
    try:
        jax.jit(jnp.negative, compiler_options=older)(1.0)
    except jax.errors.JaxRuntimeError:
        return QUICK_COMPILATION
    return older


def is_float(x):
    return np.issubdtype(x.dtype, np.floating)


def interpreted(fused, arrays):
    program = fused.generate(arrays).program
    results = interpret(program.results, [*arrays, *program.captured])
    pairs = zip(results, program.returned, strict=True)
    return [np.reshape(x, [*map(traced, shape)]) for x, (shape, _) in pairs]


def compiled(fused, arrays):
    outputs, gradients = fused(*arrays)
    return [*outputs, *gradients]


class Batch:
    """Named functions of arrays, and the vector-Jacobian product of each for given cotangents."""

    def __init__(self, functions: dict[str, Callable], examples: dict[str, list], dtype: str):
        self._functions, self._dtype = functions, dtype
        self._is_float = {name: [*map(is_float, examples[name])] for name in functions}
        with in_dtype(dtype):
            self._results = {
                name: jax.tree.leaves(jax.eval_shape(f, *examples[name]))
                for name, f in functions.items()
            }
        self._count = sum(sum(each) for each in self._is_float.values())
        self._fused = Fused(self._all, self._count, dtype, "jax")

    def _all(self, *arrays):
        arrays = [x[0] for x in arrays]
        floats, others = iter(arrays[: self._count]), iter(arrays[self._count :])
        total, results = jnp.zeros((), self._dtype), []
        for name, f in self._functions.items():
            given = [next(floats if each else others) for each in self._is_float[name]]
            for y in jax.tree.leaves(f(*given)):
                results.append(y)
                if is_float(y):
                    total += jnp.sum(y * next(others)).astype(self._dtype)
        return [total, *results]

    @cached_property
    def _reference(self):
        def loss(floats, others):
            total, *results = self._all(*floats, *others)
            return total, results

        return jax.jit(jax.grad(loss, has_aux=True), compiler_options=quick_compilation())

    def _flat(self, inputs, cotangent):
        floats, others = [], []
        for name in self._functions:
            floats += [x.astype(self._dtype) for x in inputs[name] if is_float(x)]
            others += [x for x in inputs[name] if not is_float(x)]
            shapes = [y.shape for y in self._results[name] if is_float(y)]
            others += [np.asarray(cotangent(shape), self._dtype) for shape in shapes]
        # With a first axis of 1, the compiler spends no time on trying other lengths.
        return [x[None] for x in floats], [x[None] for x in others]

    def _by_name(self, values, gradients):
        values, gradients = map(np.asarray, values), map(np.asarray, gradients)
        return {
            name: Outcome(
                [next(values) for _ in self._results[name]],
                [next(gradients)[0] for each in self._is_float[name] if each],
            )
            for name in self._functions
        }

    def by_jax(self, inputs, cotangent):
        """`cotangent(shape)` gives that of a result."""
        with in_dtype(self._dtype):
            gradients, values = self._reference(*self._flat(inputs, cotangent))
        return self._by_name(values, gradients)

    def by_the_compiler(self, inputs, cotangent, run=compiled):
        floats, others = self._flat(inputs, cotangent)
        with in_dtype(self._dtype):
            _, *found = run(self._fused, [*floats, *others])
        count = len(found) - self._count
        return self._by_name(found[:count], found[count:])


def varied(shape):
    """A cotangent whose entries differ, and which float32 holds exactly."""
    return 1 + np.arange(np.prod(shape, dtype=int)).reshape(shape) * 37 % 101 / 64


def assert_same(found, wanted, dtype, about, floor=1.0):
    """NaNs and infinities must be in the same places. Errors count from the size `floor` up."""
    for ours, theirs in zip(found, wanted, strict=True):
        tolerance = TOLERANCE[dtype] if is_float(theirs) else 0
        with np.errstate(over="ignore"):
            ours = ours.astype(theirs.dtype) if is_float(theirs) else ours.astype(float)
        np.testing.assert_allclose(
            ours.reshape(theirs.shape), theirs, tolerance, tolerance * floor, err_msg=about
        )
