"""Scans and while loops, as `xp.scan` and `xp.while_loop` with a function for the body."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gradmark.backends.translation import layout, scatters, tables
from gradmark.backends.translation.code import Value
from gradmark.backends.translation.layout import Compact
from gradmark.backends.translation.writer import Write, Writer
from gradmark.compiler.arrays import control, functions, tensors
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.refusals import refuse


class _Filling(NamedTuple):
    """A state that no step reads, and of which each step writes the next row."""

    row: Tensor
    axis: int
    starts: list[int]  # of all the rows together
    is_backwards: bool


def _step(writer: Writer, x: Tensor) -> Compact:
    if x not in writer.lengths:
        return layout.plain(writer.parameter("count", x), x)
    counts = np.arange(max(writer.lengths[x], 1))
    return tables.from_table(writer, tables.Table(x, counts), (), ())


def _state(writer: Writer, x: Tensor) -> Compact:
    return layout.plain(writer.parameter("state", x.args[0], x.detail[0]), x)


def _result(writer: Writer, x: Tensor) -> Compact:
    loop = x.args[0]
    write = _scan if loop.op == "scan" else _while_loop
    forms = write(writer, loop, writer.group(x))
    writer.remember(forms)
    return forms[x]


def _live_states(
    writer: Writer, loop: Tensor, wanted: Iterable[int], readers: Sequence[Value]
) -> dict[int, Value]:
    """The parameter of each state that is wanted after the loop, or that a result depends on."""
    following = control.states_of(loop)[1]
    states = [writer.parameter("state", loop.args[0], at) for at in range(len(following))]
    positions = {state: at for at, state in enumerate(states)}
    waiting = [*(states[at] for at in wanted), *(it for each in readers for it in each.needs)]
    live = set[int]()
    while waiting:
        at = positions.get(waiting.pop())
        if at is not None and at not in live:
            live.add(at)
            waiting += writer.form(following[at]).value.needs
    return {at: states[at] for at in sorted(live)}


def _filling(writer: Writer, loop: Tensor, position: int) -> _Filling | None:
    step, update = loop.args[0], control.states_of(loop)[1][position]
    state = writer.parameter("state", step, position)
    if update.op != "update_slice" or writer.form(update.args[0]) != layout.plain(state, update):
        return None
    window, *given = update.args[1:]
    known = [table for it in given if (table := tables.table_of(writer, writer.form(it)))]
    moving = [axis for axis, table in enumerate(known) if table.step is not None]
    if len(known) < len(given) or len(moving) != 1:
        return None
    [axis] = moving
    strides = {*np.diff(known[axis].rows.reshape(-1)).tolist()}
    if known[axis].step is not step or window.shape[axis] != 1 or strides not in ({1}, {-1}):
        return None
    starts = [int(table.rows.min()) for table in known]
    return _Filling(tensors.along(window, axis, 0), axis, starts, strides == {-1})


def _fillings(
    writer: Writer, loop: Tensor, wanted: Sequence[int], ys: Sequence[Tensor]
) -> dict[int, _Filling]:
    """Those among the wanted states, which are better made as stacked results."""
    found = {at: it for at in wanted if (it := _filling(writer, loop, at))}
    readers = [writer.form(each).value for each in [*ys, *(it.row for it in found.values())]]
    live = _live_states(writer, loop, (at for at in wanted if at not in found), readers)
    return {at: filling for at, filling in found.items() if at not in live}


def _scan(writer: Writer, loop: Tensor, results: Sequence[Tensor]) -> dict[Tensor, Compact]:
    count, [length] = loop.args[1], loop.detail
    first = control.states_of(loop)[0]
    finals = [x for x in results if x.op == "final"]
    stacked = [x for x in results if x.op == "stacked"]
    if tables.number_in(writer.form(count)) != length:
        refuse("a scan whose number of steps depends on an array", loop.line)
    if length == 0:
        return {x: writer.form(first[x.detail[0]]) for x in finals}

    wanted, ys = [x.detail[0] for x in finals], [x.args[1] for x in stacked]
    fillings = _fillings(writer, loop, wanted, ys)
    ys += [filling.row for filling in fillings.values()]
    last, rows = _run_scan(writer, loop, [at for at in wanted if at not in fillings], ys)
    forms = dict(zip(stacked, rows, strict=False))
    for (at, filling), whole in zip(fillings.items(), rows[len(stacked) :], strict=True):
        window = writer.tensor(whole, first[at].dtype, *results)
        window = functions.flip(window, 0) if filling.is_backwards else window
        window = functions.moveaxis(window, 0, filling.axis)
        last[at] = writer.form(scatters.with_window(first[at], window, filling.starts))
    return forms | {x: last[x.detail[0]] for x in finals}


def _run_scan(
    writer: Writer, loop: Tensor, wanted: Sequence[int], ys: Sequence[Tensor]
) -> tuple[dict[int, Compact], list[Compact]]:
    """The last states by their positions, and the stacked results."""
    code, step, [length] = writer.code, loop.args[0], loop.detail
    first, following = control.states_of(loop)
    forms = [writer.cast(writer.form(y), layout.held_as(y.dtype)) for y in ys]
    outputs = [*dict.fromkeys(each.value for each in forms)]
    states = _live_states(writer, loop, wanted, outputs)
    after = code.tuple_of([writer.whole(following[at]) for at in states])
    result = code.tuple_of([after, _tuple_or_none(writer, outputs)])

    xs = writer.rows_in(result, step)
    is_reversed = _runs_backwards(xs)
    if is_reversed:
        xs = {row: layout.flipped(code, table) for row, table in xs.items()}
    body = code.function("step", [tuple(states.values()), tuple(xs)], result)
    start = code.tuple_of([writer.whole(first[at]) for at in states])
    options = ", reverse=True" if is_reversed else ""
    if xs:
        run = code.value(
            f"xp.scan({{0}}, {{1}}, {{2}}{options})", body, start, code.tuple_of([*xs.values()])
        )
    else:
        run = code.value(f"xp.scan({{0}}, {{1}}, length={length})", body, start)

    last = {
        at: layout.plain(code.item(code.item(run, 0), place), first[at])
        for place, at in enumerate(states)
    }
    rows = []
    for form in forms:
        value = code.item(code.item(run, 1), outputs.index(form.value))
        rows.append(
            layout.stacked(layout.flipped(code, value) if is_reversed else value, form, length)
        )
    return last, rows


def _tuple_or_none(writer: Writer, values: Sequence[Value]) -> Value:
    return writer.code.tuple_of(values) if values else writer.code.none()


def _runs_backwards(xs: Mapping[Value, Value]) -> bool:
    computed = [table for table in xs.values() if table.array is None]
    return bool(computed) and all(table.text == layout.FLIP for table in computed)


def _while_loop(writer: Writer, loop: Tensor, results: Sequence[Tensor]) -> dict[Tensor, Compact]:
    code, (step, test) = writer.code, loop.args[:2]
    first, following = control.states_of(loop)
    test, max_steps = _bounded(writer, step, test)
    goes_on = writer.whole(test)
    states = _live_states(writer, loop, [x.detail[0] for x in results], [goes_on])
    parameters = [*states.values()]
    start = [writer.whole(first[at]) for at in states]
    after = [writer.whole(following[at]) for at in states]
    count = writer.parameter("count", step)
    if any(count in each.needs for each in [goes_on, *after]):
        parameters.append(count)
        start.append(code.constant(np.int64(0)))
        after.append(writer.whole(step + 1))
    run = code.value(
        f"xp.while_loop({{0}}, {{1}}, {{2}}, max_steps={max_steps})",
        code.function("goes_on", [tuple(parameters)], goes_on),
        code.function("step", [tuple(parameters)], code.tuple_of(after)),
        code.tuple_of(start),
    )
    return {x: layout.plain(code.item(run, [*states].index(x.detail[0])), x) for x in results}


def _bounded(writer: Writer, step: Tensor, test: Tensor) -> tuple[Tensor, int | None]:
    """The test without any bound on the step, and that bound. Compilers reverse no other loop."""
    bare = test.args[0] if test.op == "view" else test
    if bare.op == "logical_and" and not bare.shape:
        for bound, rest in (bare.args, bare.args[::-1]):
            if bound.op == "less" and bound.args[0] is step:
                number = tables.number_in(writer.form(bound.args[1]))
                if number is not None:
                    return rest, max(int(number), 0)
    return test, None


WRITERS: dict[str, Write] = {
    "step": _step,
    "row": _step,
    "state": _state,
    "final": _result,
    "stacked": _result,
}
