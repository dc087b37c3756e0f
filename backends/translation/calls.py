"""The text of an operation that the front end has kept whole."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradmark.backends.translation import layout
from gradmark.backends.translation.layout import Compact
from gradmark.backends.translation.writer import Write, Writer
from gradmark.compiler.arrays.calls import Call, Operand
from gradmark.compiler.arrays.node import Tensor


def _call(writer: Writer, x: Tensor) -> Compact:
    called: Call
    called, position = x.detail
    operands = [f"{{{at}}}" for at in range(len(x.args))]
    arguments = [_text(each, operands) for each in called.arguments]
    arguments += [f"{name}={_text(value, operands)}" for name, value in called.keywords]
    text = f"xp.{called.function}({', '.join(arguments)})"
    value = writer.code.value(text, *map(writer.whole, x.args))
    return layout.plain(value if position is None else writer.code.item(value, position), x)


def _text(value: Any, operands: Sequence[str]) -> str:
    if isinstance(value, Operand):
        return operands[value.position]
    if isinstance(value, tuple):
        items = [_text(each, operands) for each in value]
        return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value).replace("inf", "xp.inf").replace("nan", "xp.nan")
    return repr(value)


WRITERS: dict[str, Write] = {"call": _call}
