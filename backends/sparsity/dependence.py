"""The sets of the seed's entries that labels name, and the ways to unite them."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from gradmark.backends.errors import UnsupportedError
from gradmark.backends.sparsity.found import FoundPattern
from gradmark.backends.sparsity.labels import CONSTANT, VARYING, Labelled, Labels, positions
from gradmark.diagnostics import Diagnostic
from gradmark.problems.inputs.values import NumpyArray

MAX_STORED = 1 << 26  # members of all the sets together


class Dependence:
    """The sets, as the rows of a sparse matrix that only grows."""

    def __init__(self, size: int) -> None:
        self.seed: Labels = np.arange(VARYING + 1, VARYING + 1 + size, dtype=np.int32)
        self._unknown: set[str] = set()  # the operations that had no rule
        self._size, self._count = size, size + 2
        self._starts = np.concatenate([[0, 0], np.arange(size + 1)]).astype(np.int32)
        self._members = np.arange(size, dtype=np.int32)
        self._ones = np.ones(size, bool)

    def sizes(self, labels: Labels) -> NumpyArray:
        return np.asarray(self._starts[labels + 1] - self._starts[labels])

    def found(self, results: Iterable[Labels]) -> FoundPattern:
        """With a row for each entry of the results, and a column for each of the seed."""
        labels = np.concatenate([np.ravel(each) for each in results])
        self._require_room(int(self.sizes(labels).sum(dtype=np.int64)))
        return FoundPattern(self._table()[labels], sorted(self._unknown))

    def unite(self, *operands: Labels) -> Labels:
        """Entry by entry, with broadcasting."""
        united = operands[0]
        for other in operands[1:]:
            low, united = np.minimum(united, other), np.array(np.maximum(united, other))
            differ = (low > VARYING) & (low != united)
            if differ.any():
                pairs = np.stack([united[differ], np.asarray(low)[differ]], axis=-1)
                united[differ] = self.reduce(pairs, [1])[:, 0]
        return united

    def reduce(self, labels: Labels, axes: Iterable[int] | None = None) -> Labels:
        """The axes are kept, with a length of 1."""
        axes = None if axes is None else {axis % max(1, labels.ndim) for axis in axes}
        shape = [1 if axes is None or at in axes else n for at, n in enumerate(labels.shape)]
        rows = np.broadcast_to(positions(tuple(shape)), labels.shape)
        return self._grouped(rows, labels, math.prod(shape)).reshape(shape)

    def cumulate(self, labels: Labels, axis: int, reverse: bool = False) -> Labels:
        step, reach = -1 if reverse else 1, 1
        line = np.moveaxis(labels, axis, 0)[::step].copy()
        while reach < len(line):
            line[reach:] = self.unite(line[reach:], line[:-reach])
            reach *= 2
        return np.moveaxis(line[::step], 0, axis)

    def scatter(
        self,
        target: Labels,
        places: NumpyArray,
        sent: Labels,
        overwrite: bool,
        varying: Sequence[int] = (),
    ) -> Labels:
        """`places` count through the target, and whatever is sent to a negative one is dropped.

        Along the `varying` axes, other values may give other places.
        """
        places, sent = (each[places >= 0] for each in (places, np.broadcast_to(sent, places.shape)))
        arrived = self._grouped(places, sent, target.size).reshape(target.shape)
        if varying:
            arrived = np.maximum(self.reduce(arrived, varying), VARYING)
        elif overwrite:
            target = target.copy()
            np.put(target, places, CONSTANT)
        return self.unite(target, arrived)

    def matmul(self, a: Labelled, b: Labelled) -> Labels:
        """Of two stacks of matrices, each with three axes."""
        if _has_constant_zeros(b) and not a.is_constant:
            mirrored = Labelled(b.labels.mT, b.value.mT), Labelled(a.labels.mT)
            return self.matmul(*mirrored).mT
        if not _has_constant_zeros(a):
            return self.unite(self.reduce(a.labels, [2]), self.reduce(b.labels, [1]))
        shape = (*a.labels.shape[:2], b.labels.shape[2])
        stack, row, inner = np.nonzero(a.value)
        self._require_room(len(stack) * shape[2])
        found = self._grouped(
            positions(shape)[stack, row], b.labels[stack, inner], math.prod(shape)
        )
        return np.maximum(found.reshape(shape), VARYING)

    def mix(self, operands: Iterable[Labels], shape: tuple[int, ...], stacked: int = 0) -> Labels:
        """Any entry of the result may depend on any operand's, apart from so many first axes."""
        ends = (1,) * (len(shape) - stacked)
        parts = [self.reduce(each, range(stacked, each.ndim)) for each in operands]
        united = self.unite(*(each.reshape(each.shape[:stacked] + ends) for each in parts))
        return np.broadcast_to(united, shape)

    def without_a_rule(self, name: str, operands: list[Labels]) -> Labels:
        """The one label of all its results."""
        if any(Labelled(each).has_seed for each in operands):
            self._unknown.add(name)
        return self.mix(operands, ())

    def _grouped(self, rows: NumpyArray, labels: Labels, count: int) -> Labels:
        """For each of so many rows, the union of its labels."""
        united = np.zeros(count, np.int32)
        united[rows[labels == VARYING]] = VARYING
        has_seed = labels > VARYING
        if not has_seed.any():
            return united
        entries = np.ones(np.count_nonzero(has_seed), bool), (rows[has_seed], labels[has_seed])
        groups = sparse.csr_array(entries, shape=(count, self._count))
        used = np.flatnonzero(np.diff(groups.indptr))
        sizes, starts = self.sizes(groups.indices).astype(np.int64), groups.indptr[used]
        self._require_room(int(np.minimum(np.add.reduceat(sizes, starts), self._size).sum()))
        unions = groups[used] @ self._table()
        # A union that adds nothing to its largest set keeps that label, so loops settle.
        size, label = np.divmod(np.maximum.reduceat(sizes << 32 | groups.indices, starts), 1 << 32)
        is_new = np.diff(unions.indptr) > size
        label[is_new] = self._append(unions[np.flatnonzero(is_new)])
        united[used] = label
        return united

    def _table(self) -> Any:
        starts = self._starts[: self._count + 1]
        parts = self._ones[: starts[-1]], self._members[: starts[-1]], starts
        return sparse.csr_array(parts, shape=(self._count, self._size))

    def _append(self, sets: Any) -> Labels:
        first, stored = self._count, int(self._starts[self._count])
        self._starts = _extended(self._starts, first + 1, stored + sets.indptr[1:])
        self._members = _extended(self._members, stored, sets.indices)
        if len(self._ones) < len(self._members):
            self._ones = np.ones(len(self._members), bool)
        self._count += sets.shape[0]
        return np.arange(first, self._count)

    def _require_room(self, more: int) -> None:
        if int(self._starts[self._count]) + more > MAX_STORED:
            unknown = sorted(self._unknown)
            raise UnsupportedError(
                Diagnostic("pattern-too-dense", limit=MAX_STORED, operations=unknown)
            )


def _has_constant_zeros(operand: Labelled) -> bool:
    return operand.is_constant and operand.value is not None and not np.all(operand.value)


def _extended(array: NumpyArray, used: int, more: NumpyArray) -> NumpyArray:
    if used + len(more) > len(array):
        array = np.resize(array, (used + len(more)) * 3 // 2)
    array[used : used + len(more)] = more
    return array
