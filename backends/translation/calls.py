"""Writes the operations that the front ends have kept whole."""

import math
from typing import Any

from gradmark.backends.translation import elementwise, layout, rules
from gradmark.backends.translation.code import places
from gradmark.backends.translation.layout import Compact
from gradmark.backends.translation.writer import Write, Writer
from gradmark.backends.xp import names
from gradmark.compiler.arrays.calls import Call, Operand
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.refusals import refuse

_ELEMENT_WISE = {*names.UNARY, *names.BINARY, "logit", "relu", "silu", "gelu"}
_EXACT = ("tril", "triu", "roll", "nextafter")  # NumPy computes them now if they are of constants


def _call(writer: Writer, x: Tensor) -> Compact:
    called, position = x.detail
    code = writer.code
    if not isinstance(called, Call):
        text = f"{{{len(x.args)}}}({places(len(x.args))})"
        value = code.value(text, *map(writer.whole, x.args), rules.function_for(writer, called))
    elif called.function in _ELEMENT_WISE:
        return elementwise.applied(writer, x, _text(called))
    else:
        make = code.rearranged if called.function in _EXACT else code.value
        value = make(_text(called), *map(writer.whole, x.args))
    return layout.plain(value if position is None else code.item(value, position), x)


def _text(called: Call) -> str:
    arguments = [_argument(each) for each in called.arguments]
    arguments += [f"{name}={_argument(value)}" for name, value in called.keywords]
    return f"xp.{called.function}({', '.join(arguments)})"


def _argument(value: Any) -> str:
    if isinstance(value, Operand):
        return f"{{{value.position}}}"
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value).replace("inf", "xp.inf").replace("nan", "xp.nan")
    return repr(value)


def _refused(writer: Writer, x: Tensor) -> Compact:
    refuse(x.detail[0], x.line)


WRITERS: dict[str, Write] = {"call": _call, "refused": _refused}
