"""A point: one set of a problem's inputs, as NumPy arrays and static constants."""

import hashlib
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gradmark.problems.definition import Inputs, Problem
from gradmark.problems.dtypes import HALF, host_dtype
from gradmark.problems.errors import ProblemError, WrtError
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.hidden_arrays import require_nothing_hidden
from gradmark.problems.inputs.networks import Network
from gradmark.problems.inputs.to_numpy import (
    is_tracked,
    networks_among,
    to_numpy,
    with_floats_as_arrays,
    without_networks,
)
from gradmark.problems.operators import Operator

NumpyArray = NDArray[Any]
CACHE_LINE = 64
SEED = "the seed"  # among the inputs, a tangent or a cotangent; no argument can have this name
_COMPLEX = {"float32": "complex64", "float64": "complex128"}


def is_array(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray) and leaf.dtype.kind in "fciub"


def is_float(leaf: Any) -> bool:
    return is_array(leaf) and leaf.dtype.kind in "fc"


def dtype_for(array: NumpyArray, floats: str) -> str:
    """What an array becomes, in NumPy, in a cell whose dtype is `floats`."""
    floats = host_dtype(floats)
    if array.dtype.kind == "f":
        return floats
    if array.dtype.kind == "c":
        return _COMPLEX[floats]
    return array.dtype.name


@dataclass(frozen=True)
class InputValues:
    inputs: Inputs
    wrt: tuple[str, ...]
    networks: Mapping[str, Network] = field(default_factory=dict)
    tracked: frozenset[str] = frozenset()  # inputs that the loss may itself differentiate for
    output_shape: tuple[int, ...] = ()
    dtype: str | None = None  # the cell's, once it has been cast
    own_dtypes: Mapping[str, str] = field(default_factory=dict)  # see Problem
    wants_loss: bool = True  # so a scalar that comes first in a result is taken as the whole value
    is_random: bool = False  # the function draws from a global generator
    batch: tuple[str, ...] = ()  # for per-example gradients: the inputs with a row for each

    @classmethod
    def make(
        cls, problem: Problem, params: Mapping[str, Any], seed: int, dtype: str | None
    ) -> Self:
        """Without a dtype, the arrays stay as they were made."""
        inputs = problem.inputs(np.random.default_rng(seed), **params)
        if not isinstance(inputs, dict):
            raise ProblemError(
                f"the inputs of {problem.name} must be a dict by argument name, "
                f"such as {{'x': x}}, not {type(inputs).__name__}"
            )
        tracked = [
            name for name, tree in inputs.items() if any(map(is_tracked, trees.leaves(tree)))
        ]
        networks = networks_among(inputs)
        for name in problem.wrt:
            require_nothing_hidden(name, inputs.get(name))
        inputs = trees.map_leaves(to_numpy, without_networks(inputs))
        for name in problem.wrt:
            if name not in inputs:
                raise WrtError(
                    f"wrt names {name!r}, but the inputs are {', '.join(inputs)}: name one of them"
                )
            inputs[name] = with_floats_as_arrays(inputs[name])
            if not any(map(is_float, trees.leaves(inputs[name]))):
                raise WrtError(
                    f"wrt names {name!r}, which holds no floating-point number to "
                    f"differentiate for: make it a float array, or name another input"
                )
        point = cls(
            inputs, problem.wrt, networks, frozenset(tracked), own_dtypes=problem.own_dtypes
        )
        if not any(array.size for array in point.variables):
            raise WrtError("wrt names only empty arrays: give them at least one number")
        return point.cast(dtype) if dtype else point

    @property
    def variables(self) -> list[NumpyArray]:
        """The float arrays under `wrt`: what a gradient has one array for."""
        return [leaf for leaf in trees.leaves(self.wrt_trees) if is_float(leaf)]

    @property
    def variable_names(self) -> list[str]:
        named = (pair for name in self.wrt for pair in trees.with_paths(name, self.inputs[name]))
        return [path for path, leaf in named if is_float(leaf)]

    @property
    def wrt_trees(self) -> tuple[trees.Tree, ...]:
        return tuple(self.inputs[name] for name in self.wrt)

    @property
    def wrt_tree(self) -> trees.Tree:
        """How a gradient or a tangent is nested: as the one input, or in a tuple."""
        return self.wrt_trees if len(self.wrt) > 1 else self.wrt_trees[0]

    @property
    def seeds(self) -> list[NumpyArray]:
        return [leaf for leaf in trees.leaves(self.inputs.get(SEED)) if is_float(leaf)]

    @property
    def example_count(self) -> int:
        """Raises a ProblemError unless the batch's inputs agree on it."""
        lengths: dict[str, tuple[int, ...]] = {}
        for name in self.batch:
            if name not in self.inputs or name in self.wrt:
                others = ", ".join(
                    it for it in self.inputs if it.isidentifier() and it not in self.wrt
                )
                raise WrtError(f"batch names {name!r}: name inputs that wrt does not ({others})")
            paths = trees.with_paths(name, self.inputs[name])
            lengths |= {path: leaf.shape[:1] for path, leaf in paths if hasattr(leaf, "shape")}
        if len(found := set(lengths.values())) != 1 or found & {(), (0,)}:
            rows = ", ".join(f"{path} has {sum(length)}" for path, length in lengths.items())
            raise WrtError(
                f"each array that batch names needs one row for each example, but "
                f"{rows or 'none of its inputs is an array'}: put the examples along the first axis"
            )
        return int(found.pop()[0])

    def seeded(self, operator: Operator, output_shape: tuple[int, ...], seed: int) -> Self:
        """With the Gaussian vector that `operator` multiplies, or that a Hessian is checked by."""
        rng, real = np.random.default_rng([seed, 1]), self.variables[0].real.dtype

        def like(leaf: Any) -> Any:
            if not is_float(leaf):
                return leaf
            parts = rng.normal(size=(2, *leaf.shape))
            drawn = parts[0] + 1j * parts[1] if leaf.dtype.kind == "c" else parts[0]
            return _rounded(_aligned_copy(np.asarray(drawn), leaf.dtype), self.dtype)

        inputs = dict(self.inputs)
        if operator.seed == "cotangent":
            inputs[SEED] = like(np.empty(output_shape, real))
        elif operator.seed == "tangent" or operator.order == 2:
            inputs[SEED] = trees.map_leaves(like, self.wrt_tree)
        wants_loss = operator.needs_scalar or operator.is_per_example or not operator.order
        return replace(self, inputs=inputs, output_shape=output_shape, wants_loss=wants_loss)

    @property
    def arrays(self) -> list[NumpyArray]:
        return [leaf for leaf in trees.leaves(self.inputs) if is_array(leaf)]

    def dtypes_of(self, names: Iterable[str]) -> list[str | None]:
        """For each leaf of those inputs, the dtype that it has on a backend if it is of floats."""
        named = (pair for name in names for pair in trees.with_paths(name, self.inputs[name]))
        return [self.own_dtypes.get(path, self.dtype) for path, _ in named]

    @property
    def has_half_floats(self) -> bool:
        return any(each in HALF for each in (self.dtype, *self.own_dtypes.values()))

    def cast(self, dtype: str) -> Self:
        """A copy that shares no array with this point, its floats in `dtype`."""
        own_dtypes = self.own_dtypes if self.dtype in (None, dtype) else {}
        point = replace(self, dtype=dtype, own_dtypes=own_dtypes)

        def copy(leaf: Any, floats: str | None) -> Any:
            if not (is_array(leaf) and floats):
                return leaf
            # By name, since an unpickled dtype misses NumPy's fast paths.
            return _rounded(_aligned_copy(leaf, np.dtype(dtype_for(leaf, floats))), floats)

        copies = [*map(copy, trees.leaves(self.inputs), point.dtypes_of(self.inputs))]
        return replace(point, inputs=trees.rebuild(self.inputs, copies))

    def widened(self) -> Self:
        """In float64, with contiguous variables of its own. It may share its other arrays."""

        def widen(leaf: Any) -> Any:
            return np.asarray(leaf, dtype_for(leaf, "float64")) if is_float(leaf) else leaf

        own = [np.array(x, dtype_for(x, "float64"), order="C") for x in self.variables]
        inputs = trees.map_leaves(widen, self.with_variables(own).inputs)
        return replace(self, inputs=inputs, dtype="float64", own_dtypes={})

    def without(self, names: Container[str]) -> Self:
        return replace(self, inputs={k: v for k, v in self.inputs.items() if k not in names})

    def with_variables(self, variables: Sequence[NumpyArray]) -> Self:
        stream = iter(variables)
        moved = trees.map_leaves(lambda old: next(stream) if is_float(old) else old, self.wrt_trees)
        return replace(self, inputs=self.inputs | dict(zip(self.wrt, moved, strict=True)))

    def with_fresh_state(self) -> Self:
        """With its own copy of what a call may change."""
        names = [network.state_name for network in self.networks.values()]
        fresh = {name: trees.map_leaves(_copied, self.inputs[name]) for name in names}
        return replace(self, inputs=self.inputs | fresh)

    def digest(self, arrays_only: bool = False) -> str:
        """Names the values, so that two runs can tell whether they saw the same inputs."""
        digest = hashlib.sha256()
        for leaf in trees.leaves(self.inputs):
            if is_array(leaf):
                digest.update(f"{leaf.dtype}{leaf.shape}".encode())
                digest.update(np.ascontiguousarray(leaf).data)
            elif isinstance(leaf, str | int | float) and not arrays_only:
                digest.update(repr(leaf).encode())
        return digest.hexdigest()[:16]


def _copied(leaf: Any) -> Any:
    return np.copy(leaf) if is_array(leaf) else leaf


def _aligned_copy(array: NumpyArray, dtype: np.dtype[Any]) -> NumpyArray:
    """On a cache line, so that no backend's speed depends on where malloc happened to put it."""
    buffer = np.empty(array.size * dtype.itemsize + CACHE_LINE, np.uint8)
    offset = -buffer.ctypes.data % CACHE_LINE
    axes = _memory_order(array)
    stored: NumpyArray = np.ndarray([array.shape[axis] for axis in axes], dtype, buffer, offset)
    (copy := stored.transpose(np.argsort(axes)))[...] = array
    return copy


def _memory_order(array: NumpyArray) -> list[int]:
    """Fortran's order and channels-last are chosen on purpose, so they are kept."""
    axes = list(range(array.ndim))
    if np.isfortran(array):
        return axes[::-1]
    last = [*axes[:1], *axes[2:], *axes[1:2]]
    is_last = array.ndim > 3 and not array.flags.c_contiguous
    return last if is_last and array.transpose(last).flags.c_contiguous else axes


def _rounded(array: NumpyArray, dtype: str | None) -> NumpyArray:
    """In place, to the nearest numbers of a 16-bit dtype."""
    if dtype in HALF and array.dtype == np.float32:
        if dtype == "float16":
            with np.errstate(over="ignore"):
                array[...] = array.astype(np.float16)
        else:  # bfloat16 is the upper half of a float32, and ties go to even
            bits = array.view(np.uint32)
            bits[...] = (
                np.where(np.isnan(array), bits, bits + 0x7FFF + (bits >> 16 & 1)) >> 16 << 16
            )
    return array
