"""`--option checkpoint`: recompute a scan's body or a repeated block, with no edit to the code."""

import inspect
import sys
import time
from collections.abc import MutableMapping
from dataclasses import dataclass, field
from functools import partial
from types import CodeType, FrameType
from typing import Any

from gradmark.backends.errors import UnsupportedError
from gradmark.backends.inspection import Inspector
from gradmark.backends.tracing import stack
from gradmark.diagnostics import Diagnostic
from gradmark.problems.definition import Function
from gradmark.problems.types import Namespace
from gradmark.reports.text import labels
from gradmark.source_lines import is_called_by_a_library, problems_frame, short_place

KEEPS_PRODUCTS = "-dots"


@dataclass
class _Block:
    """A function of the user's, or a module's method, that may be called many times."""

    name: str
    owner: type | None
    home: MutableMapping[str, Any]  # the globals where it is looked up, if it has no owner
    is_users: bool
    calls: int = 0
    seconds: float = 0.0
    entered: list[float] = field(default_factory=list)

    @property
    def title(self) -> str:
        return f"the repeated block {self.owner.__name__ if self.owner else self.name}"


@dataclass
class _Scan:
    name: str  # of its body, unless that has none
    line: str
    home: MutableMapping[str, Any]
    title: str = "the scan's body"


def parts_of(inspector: Inspector, xp: Namespace) -> dict[str, _Scan | _Block]:
    """The first scan, and the repeated block that takes longest, which is the outermost."""
    scan: Any = vars(xp).get("scan")
    scan_code = getattr(inspect.unwrap(getattr(scan, "func", scan)), "__code__", None)
    blocks: dict[CodeType, _Block | None] = {}
    found: dict[str, _Scan | _Block] = {}

    def on_event(frame: FrameType, event: str, _: Any) -> None:
        if event == "call" and frame.f_code is scan_code and "scan" not in found:
            found.update({"scan": it} if (it := _scan_at(frame)) else {})
        if event == "call" and frame.f_code not in blocks:
            blocks[frame.f_code] = _block_at(frame, inspector)
        if block := blocks.get(frame.f_code):
            if event == "call":
                block.entered.append(time.perf_counter())
            elif event == "return" and (started := block.entered.pop()) and not block.entered:
                block.calls += 1
                block.seconds += time.perf_counter() - started

    sys.setprofile(on_event)
    try:
        inspector.run()
    finally:
        sys.setprofile(None)
    if repeated := [block for block in blocks.values() if block and block.calls > 1]:
        found["blocks"] = max(repeated, key=lambda block: block.seconds)
    return found


def _scan_at(frame: FrameType) -> _Scan | None:
    """Unless it is a library's own. JAX puts one wrapper between it and its caller."""
    body = frame.f_locals.get("f")
    for caller in (frame.f_back, frame.f_back and frame.f_back.f_back):
        if caller and (place := problems_frame([(caller.f_code.co_filename, caller.f_lineno)])):
            known = {**caller.f_globals, **caller.f_locals}
            name = next((name for name, it in known.items() if it is body), "")
            return _Scan(name, short_place(place), caller.f_globals)
    return None


def _block_at(frame: FrameType, inspector: Inspector) -> _Block | None:
    code, name = frame.f_code, frame.f_code.co_name

    def is_it(function: Any) -> bool:
        return callable(function) and getattr(inspect.unwrap(function), "__code__", None) is code

    is_users = bool(problems_frame([(code.co_filename, code.co_firstlineno)]))
    is_method = name in ("forward", "__call__") and code.co_argcount
    if is_method and inspector.is_module(module := frame.f_locals.get(code.co_varnames[0])):
        return (
            _Block(name, type(module), {}, is_users) if is_it(getattr(type(module), name)) else None
        )
    return (
        _Block(name, None, frame.f_globals, True)
        if is_users and is_it(frame.f_globals.get(name))
        else None
    )


def apply(option: str, inspector: Inspector, xp: Namespace, is_native: bool) -> str:
    """For the rest of this process. Returns the lines with which the user can do the same."""
    part = parts_of(inspector, xp).get(option.removesuffix(KEEPS_PRODUCTS))
    if part is None and option.startswith("scan"):
        raise UnsupportedError(Diagnostic("no-scan-to-checkpoint"))
    if part is None:
        raise UnsupportedError(Diagnostic("no-block-to-checkpoint"))
    keeps_products = option.endswith(KEEPS_PRODUCTS)
    code = inspector.checkpointing(part.owner if isinstance(part, _Block) else None, keeps_products)
    if code is None:
        raise UnsupportedError(Diagnostic("no-checkpoint-policy", kind=option))
    exec(f"import {code[0]}\ndef wrap(plain): return {code[1]}", names := dict[str, Any]())
    if isinstance(part, _Scan):
        wrap = names["wrap"] if inspector.scan_homes else xp.checkpoint
        _wrap_scans(xp, [vars(xp), part.home, *map(vars, inspector.scan_homes)], wrap)
        policy = inspector.keeping_products * keeps_products
        library = "jax" if is_native or keeps_products else "xp"
        body, what = (part.name, "for") if part.name else ("body", "name it so, as the body of")
        where = f"{what} the scan at {labels.plain(part.line)}"
        return f"{body} = {library}.checkpoint({body}{policy})  # {where}"
    return _wrap_block(part, names["wrap"], *code)


def _wrap_block(block: _Block, wrap: Function, modules: str, expression: str) -> str:
    lines, path = [f"import {modules}"], block.name
    if block.owner:
        setattr(block.owner, block.name, wrap(getattr(block.owner, block.name)))
        path = f"{block.owner.__name__}.{block.name}"
        if not block.is_users:
            lines.append(f"from {block.owner.__module__} import {block.owner.__name__}")
    else:
        block.home[block.name] = wrap(block.home[block.name])
    return "\n".join([*lines, f"plain = {path}", f"{path} = {expression}"])


def _wrap_scans(xp: Namespace, homes: list[Any], wrap: Function) -> None:
    def scan(plain: Function, f: Function, *args: Any, **kwargs: Any) -> Any:
        return plain(f if is_called_by_a_library(stack()) else wrap(f), *args, **kwargs)

    plain = xp.scan
    for home in homes:
        home.update({name: partial(scan, plain) for name, it in home.items() if it is plain})
