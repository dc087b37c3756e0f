"""Keeps the long axes' lengths out of a kernel, so that it serves any number of rows.

A loss may use `len(x)` as a plain number. So it is traced at several lengths, and each number in
the trace that changes is replaced by a formula that gives it every time.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from gradmark.backends.fused import graph, tensors
from gradmark.backends.fused.graph import Shape, Symbol
from gradmark.backends.fused.tensors import Tensor

MAX_OPERATIONS = 3000
MAX_WIDTH = 256  # an axis after the first that is no longer is compiled in
MAX_LENGTHS = 8
MAX_SEPARATED = 5  # of more axes than this with one length, none is tried apart from the others
EMPTY_STAND_IN = 12

Shapes = Sequence[tuple[int, ...]]
Trace = Callable[[Shapes], list[Tensor]]
Place = tuple[int, int]  # an argument and one of its axes
Lengths = dict[str, int]  # by the names n0, n1, ...


@dataclass(frozen=True)
class _Flat:
    """A trace, as its numbers and all the rest."""

    tensors: list[Tensor]
    structure: list[Any]
    numbers: list[Any]

    @classmethod
    def of(cls, outputs: Sequence[Tensor]) -> "_Flat":
        found: Any = graph.in_order(outputs)  # type: ignore[arg-type]
        if len(found) > MAX_OPERATIONS:
            tensors.refuse(f"{len(found):,} operations, as from an unrolled loop")
        places, numbers = {id(each): at for at, each in enumerate(found)}, list[Any]()
        structure: list[Any] = [
            (
                x.op,
                x.kind,
                [places[id(it)] for it in x.args],
                _with_numbers((x.shape, x.detail), numbers.append),
            )
            for x in found
        ]
        return cls(found, [*structure, [places[id(each)] for each in outputs]], numbers)


@dataclass(frozen=True)
class GeneralTrace:
    outputs: list[Tensor]
    shapes: list[Shape]  # of the arguments
    structure: list[Any]
    numbers: list[Any]
    tolerance: float

    def fits(self, shapes: Shapes, outputs: Sequence[Tensor]) -> bool:
        """Whether the trace at other shapes is this one. The loss may branch on a length."""
        flat, lengths = _Flat.of(outputs), dict[str, int]()
        for ours, theirs in zip(
            itertools.chain(*self.shapes), itertools.chain(*shapes), strict=False
        ):
            if (
                lengths.setdefault(ours.text, theirs) if isinstance(ours, Symbol) else ours
            ) != theirs:
                return False
        return flat.structure == self.structure and all(
            _gives(ours.text, lengths, theirs, self.tolerance)
            if isinstance(ours, Symbol)
            else repr(ours) == repr(theirs)
            for ours, theirs in zip(self.numbers, flat.numbers, strict=True)
        )


def generalise(
    trace: Trace, shapes: Shapes, outputs: list[Tensor], tolerance: float
) -> GeneralTrace:
    """`outputs` is the trace at `shapes`. `tolerance` is the round-off of a constant in it."""
    base = _Flat.of(outputs)

    def numbers_at(groups: Sequence[Sequence[Place]], factors: Sequence[int]) -> list[Any] | None:
        other = [[*shape] for shape in shapes]
        for group, factor in zip(groups, factors, strict=True):
            for argument, axis in group:
                other[argument][axis] = _scaled(shapes[argument][axis], factor)
        try:
            flat = _Flat.of(trace([*map(tuple, other)]))
        except Exception:  # noqa: BLE001 - those axes cannot change alone
            return None
        return flat.numbers if flat.structure == base.structure else None

    doubled = dict(
        itertools.islice(_free_groups(shapes, lambda it: numbers_at([it], [2])), MAX_LENGTHS)
    )
    while True:
        groups = [*doubled]
        names = [f"n{at}" for at in range(len(groups))]
        lengths = [shapes[group[0][0]][group[0][1]] for group in groups]
        alone = [[1 + (at == other) for other in range(len(groups))] for at in range(len(groups))]
        together = [
            [first + step * at for at in range(len(groups))] for first, step in [(3, 1), (7, 4)]
        ]
        others = [numbers_at(groups, each) if groups else base.numbers for each in together]
        columns = [base.numbers, *doubled.values(), *filter(None, others)]
        points = [
            dict(zip(names, map(_scaled, lengths, factors), strict=True))
            for factors in [[1] * len(groups), *alone, *together]
        ]
        numbers, stuck = [], [] if all(each is not None for each in others) else names[-1:]
        for values in zip(*columns, strict=True) if not stuck else ():
            moving = [
                name
                for name, it in zip(names, values[1:], strict=False)
                if repr(it) != repr(values[0])
            ]
            if len({*map(repr, values)}) == 1:
                numbers.append(values[0])
            elif text := _formula(moving or names, points, values, tolerance):
                numbers.append(Symbol(text, values[0]))
            else:
                stuck = moving or names
        if not stuck:
            break
        del doubled[groups[names.index(stuck[-1])]]  # which is then compiled in
    symbols = {
        at: Symbol(name, n)
        for group, name, n in zip(groups, names, lengths, strict=True)
        for at in group
    }
    general = [
        tuple(symbols.get((at, axis), n) for axis, n in enumerate(it))
        for at, it in enumerate(shapes)
    ]
    return GeneralTrace(
        _rebuilt(base, numbers, outputs), general, base.structure, numbers, tolerance
    )


def _scaled(length: int, factor: int) -> int:
    """A multiple keeps any divisibility that a reshape relies on."""
    return length if factor == 1 else (length or EMPTY_STAND_IN) * factor


def _free_groups(
    shapes: Shapes, numbers_at: Callable[[Sequence[Place]], list[Any] | None]
) -> Iterator[tuple[tuple[Place, ...], list[Any]]]:
    """The smallest sets of axes that can grow together, the longest first."""
    by_length: dict[int, list[Place]] = {}
    for argument, shape in enumerate(shapes):
        for axis, length in enumerate(shape):
            if length > MAX_WIDTH or (axis == 0 and length != 1):
                by_length.setdefault(length, []).append((argument, axis))
    for _, places in sorted(by_length.items(), reverse=True):
        while places:
            first, *rest = places
            counts = range(len(places)) if len(places) <= MAX_SEPARATED else [len(rest)]
            tried = ((first, *it) for count in counts for it in itertools.combinations(rest, count))
            group, numbers = next(
                ((it, found) for it in tried if (found := numbers_at(it)) is not None),
                ((first,), None),
            )
            if numbers is not None:
                yield group, numbers
            places = (
                [each for each in rest if each not in group] if len(places) <= MAX_SEPARATED else []
            )


def _formula(
    names: Sequence[str], points: Sequence[Lengths], values: Sequence[Any], tolerance: float
) -> str | None:
    """A multiple of one of a few usual terms, plus a constant."""
    n, m, product = names[0], names[-1], " * ".join(names)
    terms = [product, " + ".join(names), f"{n} - {m}", f"{m} - {n}"]
    terms += [
        f"{n} * {product}",
        f"{product} * {m}",
        f"({n} - 1) * {m}",
        f"{n} * ({m} - 1)",
        f"{n} * ({m} + 1)",
    ]
    terms += [f"{n} - 1", f"{n} + 1", f"math.sqrt({product})", f"math.log({product})"]
    terms += [f"1 / ({each})" for each in terms] + [f"{n} / {m}", f"{m} / {n}"]
    for has_offset, term in itertools.product((False, True), terms):
        try:
            first, last = (_evaluated(term, points[at]) for at in (0, -1))
            slope = (values[-1] - values[0]) / (last - first) if has_offset else values[-1] / last
        except (ArithmeticError, ValueError):
            continue
        for text in _spellings(term, slope, first if has_offset else None, values[0]):
            if all(_gives(text, *each, tolerance) for each in zip(points, values, strict=True)):
                return text
    return None


def _spellings(term: str, slope: float, first: float | None, value: Any) -> Iterator[str]:
    """With a simple fraction for the slope, if that will do."""
    if not math.isfinite(slope):
        return
    bracketed = term if term.isidentifier() else f"({term})"
    for factor in (Fraction(slope).limit_denominator(64), slope)[: 1 + isinstance(value, float)]:
        text = bracketed
        if factor != 1 and isinstance(value, float):
            text = f"({text} * {float(factor)!r})"
        elif factor != 1 and isinstance(factor, Fraction):
            division = f" // {factor.denominator}" * (factor.denominator > 1)
            text = f"({text} * {factor.numerator}{division})"
        if first is not None:
            offset = value - factor * first
            text = f"({text} {'-' if offset < 0 else '+'} {type(value)(abs(offset))!r})"
        yield text


def _evaluated(text: str, lengths: Mapping[str, int]) -> Any:
    return eval(text, {"math": math}, dict(lengths))


def _gives(text: str, lengths: Lengths, value: Any, tolerance: float) -> bool:
    try:
        got = _evaluated(text, lengths)
    except (ArithmeticError, ValueError):
        return False
    if isinstance(value, float):
        return math.isclose(got, value, rel_tol=tolerance)
    return isinstance(got, int) and got == value


def _with_numbers(value: Any, replacement: Callable[[Any], Any]) -> Any:
    if isinstance(value, tuple):
        return tuple(_with_numbers(each, replacement) for each in value)
    return replacement(value) if type(value) in (int, float) else value


def _rebuilt(flat: _Flat, numbers: Sequence[Any], outputs: Sequence[Tensor]) -> list[Tensor]:
    stream, made = iter(numbers), dict[int, Tensor]()
    for x in flat.tensors:
        shape, detail = _with_numbers((x.shape, x.detail), lambda _: next(stream))
        made[id(x)] = replace(
            x, args=tuple(made[id(it)] for it in x.args), shape=shape, detail=detail
        )
    return [made[id(each)] for each in outputs]
