"""A group's heading: in full, or with only what the run set or swept, on one line."""

import os
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

from rich.cells import cell_len

from gradmark.reports.text.columns import elide
from gradmark.reports.text.labels import counted, plain, settings_of
from gradmark.results.record.cell import Cell
from gradmark.results.record.run import Run

MAX_VALUE_WIDTH = 24
CONTEXT_LENGTH = 8  # kept on each side of where swept values differ
_SELECTED_AS = {"dtype": "dtypes", "threads": "threads", "device": "devices"}

RunValues = Mapping[str, set[str]]  # by name, the values that something takes in the whole run


def full_heading(cell: Cell) -> str:
    given = {name: value for name, value in cell.defining_params.items() if value is not None}
    return _joined(cell, _assignments(given), _setting_texts(cell))


def heading(cell: Cell, run: Run, width: int | None = None, suffix: str = "") -> str:
    """To fit `width`, it shortens long values, and then drops what all groups have in common."""
    param_values, setting_values = _selected(cell, run) or _observed(cell, run)
    shown = {name: value for name, value in cell.defining_params.items() if name in param_values}
    params, settings = _assignments(shown), _setting_texts(cell)
    whole = _joined(cell, params, settings, suffix)
    if width is None or cell_len(whole) <= width:
        return whole

    params = _assignments({k: _short_value(str(v), param_values[k]) for k, v in shown.items()})
    droppable = [(params, name) for name in params if len(param_values[name]) < 2][::-1]
    droppable += [(settings, name) for name in _SELECTED_AS if len(setting_values[name]) < 2]
    for terms, name in droppable:
        if cell_len(_joined(cell, params, settings, suffix)) > width:
            del terms[name]
            params["…"] = "…"
    text = _joined(cell, params, settings, suffix)
    if cell_len(text) <= width:
        return text
    # What tells the groups apart has to be cut too, so a checksum of it takes over.
    checksum = f" #{zlib.crc32(whole.encode()):08x}"
    return elide(text, width - len(checksum)) + checksum


def _selected(cell: Cell, run: Run) -> tuple[RunValues, RunValues] | None:
    """The parameters that were set, and the settings. The header knows of groups still to come."""
    if not (selection := run.header.selection):
        return None
    sizes = run.description_of(cell.identity.problem).get("sizes", {})
    chosen = [size if size in sizes else "default" for size in selection.get("sizes", [])]
    presets = [] if set(chosen) == {"default"} else [sizes.get(size, {}) for size in chosen]
    params = {name: {str(p.get(name)) for p in presets} for preset in presets for name in preset}
    params |= {name: set(map(str, values)) for name, values in selection.get("params", {}).items()}
    settings = {name: set(map(str, selection.get(key, []))) for name, key in _SELECTED_AS.items()}
    return params, settings


def _observed(cell: Cell, run: Run) -> tuple[RunValues, RunValues]:
    """For a record without its selection: what differs among the cells, or from a default."""
    its = [cell.identity]
    its += [each.identity for each in run.cells if each.identity.problem == cell.identity.problem]
    declared = run.description_of(cell.identity.problem).get("parameters", {})
    params = {}
    for name in cell.defining_params:
        values = {str(it.params.get(name)) for it in its}
        if values != {str(declared.get(name, {}).get("default"))}:
            params[name] = values
    return params, {name: {str(getattr(it, name)) for it in its} for name in _SELECTED_AS}


def _short_value(value: str, run_values: set[str]) -> str:
    """The end of a long value; or, if it is swept, the part in which it differs from the others."""
    if cell_len(value) <= MAX_VALUE_WIDTH:
        return value
    long = [each for each in {value, *run_values} if cell_len(each) > MAX_VALUE_WIDTH]
    if len(long) == 1:
        return "…" + value[1 - MAX_VALUE_WIDTH :]
    start = max(0, _shared_length(long) - CONTEXT_LENGTH)
    end = max(0, _shared_length([each[start:][::-1] for each in long]) - CONTEXT_LENGTH)
    before, after = "…" if start else "", "…" if end else ""
    return before + value[start : len(value) - end] + after


def _shared_length(texts: Sequence[str]) -> int:
    return len(os.path.commonprefix(texts))  # noqa: RUF071 - characters are meant


def _assignments(params: Mapping[str, Any]) -> dict[str, str]:
    return {name: f"{name}={value}" for name, value in params.items()}


def _setting_texts(cell: Cell) -> dict[str, str]:
    threads = counted(cell.identity.threads, "thread", "threads")
    return settings_of(cell.identity) | {"threads": threads}


def _joined(
    cell: Cell, params: Mapping[str, str], settings: Mapping[str, str], suffix: str = ""
) -> str:
    job = " ".join([cell.identity.problem, *params.values()])
    return plain(f"{job}: {', '.join(settings.values())}{suffix}")
