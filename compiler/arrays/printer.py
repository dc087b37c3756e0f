"""An array program as text: a line for each tensor, indented by the bodies that it lies in."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gradmark.compiler.arrays import control
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.symbolic import Length
from gradmark.compiler.arrays.walking import in_order

Names = Mapping[Tensor, str]


def text_of(outputs: Sequence[Tensor], with_lines: bool = False) -> str:
    """Such as `v3: float64[n0, 2] = multiply(v1, v2)`. A constant is written where it is used."""
    names: dict[Tensor, str] = {}
    printed: list[str] = []
    for x in in_order(outputs):
        if x.op == "constant":
            names[x] = _number(x.detail[0])
        elif x.op == "view" and (x.args[0].op == "constant" or _changes_nothing(x)):
            names[x] = names[x.args[0]]
        else:
            names[x] = f"v{len(printed)}"
            line = f"{'  ' * len(x.open_steps)}{names[x]}{_type(x)} = {_call(x, names)}"
            if with_lines and x.line:
                line += f"  # {Path(x.line[0]).name}:{x.line[1]}"
            printed.append(line)
    return "\n".join([*printed, f"return {_listed(outputs, names)}"])


def _changes_nothing(view: Tensor) -> bool:
    [source] = view.args
    cuts = [_subscript(*cut) for cut in view.detail]
    return _type(view) == _type(source) and cuts == [f"i{at}" for at in range(view.ndim)]


def _number(number: Any) -> str:
    return number.text if isinstance(number, Length) else str(number)


def _listed(tensors: Sequence[Tensor], names: Names) -> str:
    return ", ".join(names[x] for x in tensors)


def _type(x: Tensor) -> str:
    if x.op in ("scan", "while", "cond"):
        return ""
    return f": {x.dtype}[{', '.join(map(_number, x.shape))}]"


def _call(x: Tensor, names: Names) -> str:
    if x.op == "view":
        return f"{names[x.args[0]]}[{', '.join(_subscript(*cut) for cut in x.detail)}]"
    if x.op in ("scan", "while"):
        first, following = (_listed(each, names) for each in control.states_of(x))
        return f"{x.op}({_listed(x.args[:2], names)}, first=[{first}], next=[{following}])"
    details = [] if x.op == "captured" else [*map(_number, x.detail)]
    parts = [_listed(x.args, names), ", ".join(details)]
    return f"{x.op}({'; '.join(filter(None, parts))})"


def _subscript(axis: int | None, start: Any, step: Any) -> str:
    """In terms of the view's own positions i0, i1, ..."""
    if axis is None:
        return _number(start)
    position = f"i{axis}" if step == 1 else f"{_number(step)} * i{axis}"
    return position if _number(start) == "0" else f"{position} + {_number(start)}"
