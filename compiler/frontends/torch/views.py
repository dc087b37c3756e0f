"""How a view shows a part of an array, and how a write to the view changes that array."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gradmark.compiler.arrays import refusals, symbolic, tensors, updates
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.symbolic import agree
from gradmark.compiler.arrays.tensors import Cut

Shape = tuple[Any, ...]


@dataclass(frozen=True)
class Window:
    """Any mixture of slicing, transposing, broadcasting and diagonals, as in `tensors.view`."""

    shape: Shape
    cuts: tuple[Cut, ...]

    def read(self, x: Tensor) -> Tensor:
        return tensors.view(x, self.shape, self.cuts)

    def written(self, x: Tensor, values: Tensor) -> Tensor:
        """x, with the values where the window is."""
        if any(agree(length, 0) for length in self.shape):
            return x
        axes = self._long_axes()
        if any(at not in axes and not agree(n, 1) for at, n in enumerate(self.shape)):
            refusals.refuse("a write to an expanded tensor")
        if len({*axes}) < len(axes) or self._is_strided():
            return updates.scatter("set", x, self._indices(), values)
        own = [axis if axis in axes else None for axis, _, _ in self.cuts]
        block = tuple(1 if axis is None else self.shape[axis] for axis in own)
        cuts = [(own.index(at) if at in own else None, 0, 1) for at in range(values.ndim)]
        is_as_it_is = own == [*range(values.ndim)]
        placed = values if is_as_it_is else tensors.view(values, block, cuts)
        if symbolic.shapes_agree(block, x.shape):
            return placed
        return updates.update_slice(x, placed, [start for _, start, _ in self.cuts])

    def then(self, outer: "Window") -> "Window":
        """The one window that shows what `outer` shows of this one."""
        cuts = list[Cut]()
        for axis, start, step in self.cuts:
            if axis is None:
                cuts.append((None, start, 1))
                continue
            new_axis, offset, stride = outer.cuts[axis]
            cuts.append((new_axis, start + step * offset, 1 if new_axis is None else step * stride))
        return Window(outer.shape, tuple(cuts))

    def is_transposed(self) -> bool:
        axes = self._long_axes()
        return axes != sorted(axes)

    def is_contiguous(self, source: Shape) -> bool:
        """Whether it shows one run of a row-major array's entries, in order."""
        axes = self._long_axes()
        if axes != [at for at, n in enumerate(self.shape) if not agree(n, 1)] or self._is_strided():
            return False
        has_begun = False
        for (axis, _, _), length in zip(self.cuts, source, strict=True):
            if has_begun and not agree(1 if axis is None else self.shape[axis], length):
                return False
            has_begun |= axis in axes
        return True

    def _long_axes(self) -> list[int]:
        """Its axes of over one entry, as they run along those of the source."""
        used = (axis for axis, _, _ in self.cuts if axis is not None)
        return [axis for axis in used if not agree(self.shape[axis], 1)]

    def _is_strided(self) -> bool:
        axes = self._long_axes()
        return any(step != 1 for axis, _, step in self.cuts if axis in axes)

    def _indices(self) -> list[Tensor]:
        indices = []
        for axis, start, step in self.cuts:
            if axis is None:
                indices.append(tensors.broadcast_to(start, self.shape))
            else:
                along = tensors.iota(self.shape[axis]) * step + start
                indices.append(tensors.placed(along, self.shape, [axis]))
        return indices


@dataclass(frozen=True)
class Reshape:
    shape: Shape

    def read(self, x: Tensor) -> Tensor:
        return reshaped(x, self.shape)

    def written(self, x: Tensor, values: Tensor) -> Tensor:
        return reshaped(values, x.shape)


@dataclass(frozen=True)
class Runs:
    """Along a new last axis, the run of entries that begins at every `step` along `axis`."""

    shape: Shape
    axis: int
    step: int

    def read(self, x: Tensor) -> Tensor:
        *indices, within = (
            tensors.placed(tensors.iota(n), self.shape, [at]) for at, n in enumerate(self.shape)
        )
        indices[self.axis] = indices[self.axis] * self.step + within
        return tensors.gather(x, indices)

    def written(self, x: Tensor, values: Tensor) -> Tensor:
        refusals.refuse("a write to an unfolded tensor")


View = Window | Reshape | Runs


def whole(shape: Shape) -> Window:
    return Window(shape, tuple((axis, 0, 1) for axis in range(len(shape))))


def reshaping(source: Shape, shape: Shape) -> View:
    """A window, if the shapes differ only in axes of one entry."""
    ours, theirs = ([n for n in each if not agree(n, 1)] for each in (shape, source))
    if not symbolic.shapes_agree(ours, theirs):
        return Reshape(shape)
    axes = iter(at for at, n in enumerate(shape) if not agree(n, 1))
    return Window(shape, tuple((None if agree(n, 1) else next(axes), 0, 1) for n in source))


def reshaped(x: Tensor, shape: Sequence[Any]) -> Tensor:
    """A reshape that undoes another leaves no trace."""
    source = x.args[0] if x.op == "reshape" else x
    return source if symbolic.shapes_agree(source.shape, shape) else tensors.reshape(source, shape)


def followed(chain: Sequence[View], view: View) -> tuple[View, ...]:
    last = chain[-1] if chain else None
    if isinstance(last, Window) and isinstance(view, Window):
        return (*chain[:-1], last.then(view))
    return (*chain, view)


def read(x: Tensor, chain: Sequence[View]) -> Tensor:
    for view in chain:
        x = view.read(x)
    return x


def written(x: Tensor, chain: Sequence[View], values: Tensor) -> Tensor:
    """x, with the values where the chain of views leads."""
    if not chain:
        return values
    first, *rest = chain
    return first.written(x, written(first.read(x), rest, values) if rest else values)
