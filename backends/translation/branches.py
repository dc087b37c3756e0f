"""Branches and maps, as `xp.switch` and `xp.vmap` of functions."""

from dataclasses import replace

from gradmark.backends.translation import layout
from gradmark.backends.translation.code import places
from gradmark.backends.translation.layout import Compact
from gradmark.backends.translation.writer import Write, Writer
from gradmark.compiler.arrays.node import Tensor


def _entered(writer: Writer, x: Tensor) -> Compact:
    """It is a parameter of its branch, so that nothing that is made from it can be hoisted."""
    step, operand = x.args[0], writer.form(x.args[1])
    if operand.value.array is not None:
        return operand
    return replace(operand, value=writer.row(step, operand.value))


def _chosen(writer: Writer, x: Tensor) -> Compact:
    code, results = writer.code, writer.group(x)
    index, *steps = x.args[0].args
    bodies = [
        code.tuple_of([writer.whole(each.args[1 + at]) for each in results])
        for at in range(len(steps))
    ]
    pairs = [*zip(bodies, steps, strict=True)]
    operands = [*dict.fromkeys(it for pair in pairs for it in writer.rows_in(*pair).values())]
    branches = [
        code.function("branch", [writer.row(step, each) for each in operands], body)
        for body, step in pairs
    ]
    given = layout.whole(code, writer.form(index)), code.tuple_of(branches), *operands
    run = code.value(f"xp.switch({places(len(given))})", *given)
    writer.remember({it: layout.plain(code.item(run, at), it) for at, it in enumerate(results)})
    return writer.form(x)


def _vmap(writer: Writer, x: Tensor) -> Compact:
    code, (y, row) = writer.code, x.args
    form = writer.form(y)
    rows = writer.rows_in(form.value, row)
    if not rows:
        return layout.renumbered(form, {axis: axis + 1 for axis in range(y.ndim)}, x.shape)
    if form.value in rows:
        return layout.stacked(rows[form.value], form, len(x))
    mapped = code.value("xp.vmap({0})", code.function("of_a_row", [*rows], form.value))
    call = code.value(f"{{{len(rows)}}}({places(len(rows))})", *rows.values(), mapped)
    return layout.stacked(call, form, len(x))


WRITERS: dict[str, Write] = {"entered": _entered, "chosen": _chosen, "vmap": _vmap}
