"""Keeps the long axes' lengths out of a kernel, so that it serves any number of rows.

A loss may use `len(x)` as a plain number. So it is traced at several lengths, and each number in
the trace that changes is replaced by a formula that gives it every time. At a new shape, the
formulas are used only if a new trace bears them out.
"""

import itertools
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from gradmark.compiler.arrays import control, lines, refusals
from gradmark.compiler.arrays.node import Tensor, limited_tracing, next_serial
from gradmark.compiler.arrays.sizes import Shape, Symbol
from gradmark.compiler.arrays.symbolic import Length
from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.lengths import formulas
from gradmark.compiler.lengths.formulas import Lengths

MAX_OPERATIONS = 30_000
# Trying other lengths takes ten or so traces. If a trace drops many tensors, as a rolled loop does,
# that is done once, when the function meets a second shape.
MAX_DROPPED = 500
MAX_PROBED = 6_000  # if a trace makes more tensors, its lengths are always compiled in
MAX_MADE_BY_PROBES = 120_000  # tensors; a double loop grows with the square of a length
MAX_WIDTH = 256  # an axis after the first that is no longer is compiled in
MAX_SHORT_STATE = 64  # numbers
MAX_LENGTHS = 8
MAX_SEPARATED = 5  # of more axes than this with one length, none is tried apart from the others
MAX_STEP = 9  # a loss may allow only every nth length
EMPTY_STAND_IN = 12

Shapes = Sequence[tuple[int, ...]]
Trace = Callable[[Shapes], list[Tensor]]
ArgumentAxis = tuple[int, int]  # an argument and one of its axes
Group = tuple[ArgumentAxis, ...]  # axes that always have one length


@dataclass(frozen=True)
class _Flat:
    """A trace, as its numbers and all the rest."""

    tensors: list[Tensor]
    structure: list[Any]
    numbers: list[Any]

    @classmethod
    def of(cls, outputs: Sequence[Tensor]) -> "_Flat":
        found = in_order(outputs)
        if len(found) > MAX_OPERATIONS:
            refuse_as_unrolled(f"{len(found):,} operations", found)
        places, numbers = {x: at for at, x in enumerate(found)}, list[Any]()

        def taken_out(number: Any) -> str:
            numbers.append(number)
            return "a number"

        structure: list[Any] = [
            (
                x.op,
                x.dtype,
                [places[it] for it in x.args],
                _with_numbers((x.shape, x.detail), taken_out),
            )
            for x in found
        ]
        return cls(found, [*structure, [places[each] for each in outputs]], numbers)

    def is_worth_probing(self, is_patient: bool) -> bool:
        serials = [x.serial for x in self.tensors]
        made = max(serials, default=0) - min(serials, default=0)
        return made <= MAX_PROBED and (is_patient or made - len(serials) <= MAX_DROPPED)


@dataclass(frozen=True)
class GeneralTrace:
    outputs: list[Tensor]
    shapes: list[Shape]  # of the arguments
    requirements: list[str]  # on the lengths
    structure: list[Any]
    numbers: list[Any]
    tolerance: float

    def fits(self, shapes: Shapes, outputs: Sequence[Tensor], requirements: Sequence[str]) -> bool:
        """Whether the trace at other shapes is this one. The loss may branch on a length."""
        flat, lengths = _Flat.of(outputs), dict[str, int]()
        given = zip(itertools.chain(*self.shapes), itertools.chain(*shapes), strict=False)
        for ours, theirs in given:
            known = lengths.setdefault(ours.text, theirs) if isinstance(ours, Symbol) else ours
            if known != theirs:
                return False
        if not all(formulas.gives(each, lengths, True, 0.0) for each in requirements):
            return False
        if flat.structure != self.structure:
            return False
        pairs = {repr(pair): pair for pair in zip(self.numbers, flat.numbers, strict=True)}
        return all(
            formulas.gives(ours.text, lengths, theirs, self.tolerance)
            if isinstance(ours, Symbol)
            else repr(ours) == repr(theirs)
            for ours, theirs in pairs.values()
        )

    def with_tensors(self, outputs: Sequence[Tensor]) -> "GeneralTrace":
        """With those of a trace that it `fits`, in place of its own."""
        return replace(self, outputs=_rebuilt(_Flat.of(outputs), self.numbers, outputs))


def taken_apart(outputs: Sequence[Tensor]) -> tuple[list[Any], list[Any]]:
    """A trace as plain data: its structure, and its numbers."""
    flat = _Flat.of(outputs)
    return flat.structure, flat.numbers


class FreeLengths:
    """Which axes can grow, and in what steps, while only the numbers in a trace change."""

    def __init__(
        self, trace: Trace, shapes: Shapes, outputs: list[Tensor], is_patient: bool = True
    ) -> None:
        """`outputs` is the trace at `shapes`. Only if it `is_patient` is a rolled loop tried."""
        self._trace, self._shapes, self.base = trace, shapes, _Flat.of(outputs)
        self._probes: dict[Any, list[Any] | None] = {}  # by the lengths
        self._last_serial = next_serial() + MAX_MADE_BY_PROBES
        found = _free_groups(shapes, lambda group: self.numbers_at({group: self.times(group, 2)}))
        most = MAX_LENGTHS if self.base.is_worth_probing(is_patient) else 0
        self.doubled = dict(itertools.islice(found, most))  # the numbers at twice the length
        self.steps = {group: self._least_step(group) for group in self.doubled}

    @property
    def names(self) -> dict[Group, str]:
        return {group: f"n{at}" for at, group in enumerate(self.doubled)}

    @property
    def shapes(self) -> list[Shape]:
        """Of the arguments, with a Symbol for each length that can change."""
        symbols = {
            axis: Symbol(name, self.length_of(group))
            for group, name in self.names.items()
            for axis in group
        }
        return [
            tuple(symbols.get((at, axis), n) for axis, n in enumerate(shape))
            for at, shape in enumerate(self._shapes)
        ]

    def numbers_at(self, lengths: Mapping[Group, int]) -> list[Any] | None:
        if (key := frozenset(lengths.items())) not in self._probes:
            self._probes[key] = self._probed(lengths)
        return self._probes[key]

    def _probed(self, lengths: Mapping[Group, int]) -> list[Any] | None:
        other = [[*shape] for shape in self._shapes]
        for group, length in lengths.items():
            for argument, axis in group:
                other[argument][axis] = length
        try:
            # The user never gave these shapes, so needs neither their lines nor their warnings.
            with (
                lines.at(None),
                warnings.catch_warnings(action="ignore"),
                limited_tracing(self._last_serial - next_serial()),
            ):
                flat = _Flat.of(self._trace([*map(tuple, other)]))
        except Exception:  # noqa: BLE001 - those axes cannot change so
            return None
        return flat.numbers if flat.structure == self.base.structure else None

    def length_of(self, group: Group) -> int:
        argument, axis = group[0]
        return self._shapes[argument][axis]

    def times(self, group: Group, factor: int) -> int:
        """A multiple keeps any divisibility that a reshape relies on."""
        return (self.length_of(group) or EMPTY_STAND_IN) * factor

    def _least_step(self, group: Group) -> int:
        for step in range(1, MAX_STEP):
            if self.numbers_at({group: self.times(group, 1) + step}) is not None:
                return step
        return self.times(group, 1)


def refuse_as_unrolled(what: str, found: Sequence[Tensor]) -> NoReturn:
    """At the line that made most of them."""
    [(line, _)] = Counter(x.line for x in found).most_common(1)
    refusals.refuse(f"{what}, as from an unrolled loop", line)


def generalise(
    trace: Trace, shapes: Shapes, outputs: list[Tensor], tolerance: float, earlier: int
) -> GeneralTrace:
    """`outputs` is the trace at `shapes`. `tolerance` is the round-off of a constant in it.

    The function has had so many `earlier` kernels. The first has a short state's length compiled
    in, which makes its loop several times as fast. Only the second tries a rolled loop's lengths.
    """
    free = FreeLengths(trace, shapes, outputs, is_patient=earlier == 1)
    if not earlier:
        short = _lengths_of_short_states(free.base.tensors)
        free.doubled = {it: n for it, n in free.doubled.items() if free.length_of(it) not in short}
    base, steps, times = free.base, free.steps, free.times
    while True:
        names = free.names
        start = {group: free.length_of(group) for group in names}
        # Every remainder matters, as in x[::2]; and the groups must not grow alike.
        together = [
            {it: times(it, first + step * at) + count * steps[it] for at, it in enumerate(names)}
            for first, step, count in (
                [(1, 0, 1), (1, 1, 2), (3, 1, 3), (7, 4, 0)] if names else []
            )
        ]
        points = [start, *(start | {it: times(it, 2)} for it in names), *together]
        columns = [base.numbers, *free.doubled.values(), *map(free.numbers_at, together)]
        named = [{names[group]: n for group, n in point.items()} for point in points]
        numbers, stuck = _fitted(named, columns, tolerance)
        if not stuck:
            break
        del free.doubled[next(it for it in names if names[it] == stuck)]  # it is then compiled in
    requirements = [
        f"{names[it]} % {steps[it]} == {start[it] % steps[it]}" for it in names if steps[it] > 1
    ]
    rebuilt = _rebuilt(base, numbers, outputs)
    return GeneralTrace(rebuilt, free.shapes, requirements, base.structure, numbers, tolerance)


def _lengths_of_short_states(found: Sequence[Tensor]) -> set[int]:
    """One with a row for each step is a buffer, whose length is that of the data."""
    lengths = set[int]()
    for loop in (x for x in found if x.op in ("scan", "while")):
        short = (x for x in control.states_of(loop)[0] if x.size <= MAX_SHORT_STATE)
        lengths.update(n for x in short for n in x.shape if n not in loop.detail)
    return lengths


def with_symbols(outputs: Sequence[Tensor], shapes: Shapes, guards: list[str]) -> GeneralTrace:
    """Of a trace that holds Lengths, whose formulas are known."""

    def symbol(number: Any) -> Any:
        return Symbol(number.text, number.value) if isinstance(number, Length) else number

    flat = _Flat.of(outputs)
    numbers = [*map(symbol, flat.numbers)]
    general = [tuple(map(symbol, shape)) for shape in shapes]
    rebuilt = _rebuilt(flat, numbers, outputs)
    return GeneralTrace(rebuilt, general, guards, flat.structure, numbers, 0.0)


def _fitted(
    points: Sequence[Lengths], columns: Sequence[list[Any] | None], tolerance: float
) -> tuple[list[Any], str | None]:
    """The trace's numbers, or else a length that some number has no formula of.

    After the first point, one follows for each length, in which that alone has changed.
    """
    names, numbers, counts = [*points[0]], list[Any](), dict[str, None]()
    if None in columns:
        return [], names[-1]
    known: dict[str, Any] = {}  # most numbers are copies of a few
    for values in zip(*filter(None, columns), strict=True):
        if (key := repr(values)) not in known:
            first, *others = map(repr, values)
            moving = [name for name, it in zip(names, others, strict=False) if it != first] or names
            if all(each == first for each in others):
                known[key] = values[0]
            elif text := formulas.fit(moving, [*counts], points, values, tolerance):
                known[key] = Symbol(text, values[0])
                if "//" in text:
                    counts[text] = None
            else:
                return [], moving[-1]
        numbers.append(known[key])
    return numbers, None


def _free_groups(
    shapes: Shapes, numbers_at: Callable[[Group], list[Any] | None]
) -> Iterator[tuple[Group, list[Any]]]:
    """The smallest sets of axes that can grow together, the longest first."""
    by_length: dict[int, list[ArgumentAxis]] = {}
    for argument, shape in enumerate(shapes):
        for axis, length in enumerate(shape):
            if length > MAX_WIDTH or (axis == 0 and length != 1):
                by_length.setdefault(length, []).append((argument, axis))
    for _, axes in sorted(by_length.items(), reverse=True):
        while axes:
            first, *rest = axes
            counts = range(len(axes)) if len(axes) <= MAX_SEPARATED else [len(rest)]
            tried = ((first, *it) for count in counts for it in itertools.combinations(rest, count))
            group, numbers = next(
                ((it, found) for it in tried if (found := numbers_at(it)) is not None),
                ((first,), None),
            )
            if numbers is not None:
                yield group, numbers
            axes = (
                [each for each in rest if each not in group] if len(axes) <= MAX_SEPARATED else []
            )


def _with_numbers(values: tuple[Any, ...], replacement: Callable[[Any], Any]) -> tuple[Any, ...]:
    result = []
    for each in values:
        if type(each) in (int, float, Length):
            result.append(replacement(each))
        else:
            result.append(_with_numbers(each, replacement) if isinstance(each, tuple) else each)
    return tuple(result)


def _rebuilt(flat: _Flat, numbers: Sequence[Any], outputs: Sequence[Tensor]) -> list[Tensor]:
    if not any(isinstance(each, Symbol) for each in numbers):
        return [*outputs]
    stream, made = iter(numbers), dict[Tensor, Tensor]()
    for x in flat.tensors:
        shape, detail = _with_numbers((x.shape, x.detail), lambda _: next(stream))
        made[x] = replace(x, args=tuple(made[it] for it in x.args), shape=shape, detail=detail)
    return [made[each] for each in outputs]
