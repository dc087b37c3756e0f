"""What a group and a cell are called, and other short texts that several reports share."""

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from gradmark.diagnostics.units import number_text, times_text
from gradmark.results.record.cell import MEASURED, Cell, Identity
from gradmark.results.record.comparison import Comparison
from gradmark.results.statistics.estimates import Estimate

MAX_NAMED = 2  # more cells than this are counted instead
_WAYS = ("order", "batching")  # the options whose values explain themselves
METRIC_NAMES = {"time": "time", "memory": "memory", "compile": "compile time"}
STATE_WORDS = {
    "ok": "works",
    "estimated": "is too slow to run whole",
    "unchecked": "is not checked",
    "patched": "depends on gradmark's patches",
    "wrong": "is wrong",
    "timeout": "times out",
    "oom": "runs out of memory",
    "crashed": "crashes",
    "error": "raises an error",
    "unsupported": "is unsupported",
    "unavailable": "is unavailable",
}


def plain(text: str) -> str:
    """A user's text on one line, with nothing in it that a terminal would obey."""
    return "".join(
        ascii(each)[1:-1] if unicodedata.category(each) in ("Cc", "Cs") else each
        for each in " ".join(text.split())
    )


def counted(count: int, singular: str, plural: str) -> str:
    return f"1 {singular}" if count == 1 else f"{count} {plural}"


def ratio_text(ratio: Estimate) -> str:
    """A gain or a loss, with its interval."""
    return f"{times_text(ratio.centre)} ({number_text(ratio.low)}–{number_text(ratio.high)})"


def assignments_text(values: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in values.items())


def estimate_mark(cell: Cell) -> str:
    return "~" if cell.status == "estimated" else ""


def check_mark(cell: Cell) -> str:
    """Nothing for a cell that was checked in full, or that failed."""
    marks: dict[str | None, str] = {"partial": "partial", "none": "unchecked"}
    return marks.get(cell.check, "") if cell.status in MEASURED else ""


def patch_mark(cell: Cell) -> str:
    """For a result that the user's own program would not get."""
    return "patched" if cell.patches and cell.status in MEASURED else ""


def translation_mark(cell: Cell | Comparison) -> str:
    return "translated" if cell.translated_from else ""


def variant_text(cell: Cell, group: Sequence[Cell], mark_patches: bool = True) -> str:
    """The variant, with the options, and with any choice that differs within the group."""
    it = cell.identity
    chosen = {
        name: it.params.get(name)
        for name in cell.choices
        if any(other.identity.params.get(name) != it.params.get(name) for other in group)
    }
    options = dict(it.options)
    way = [str(options.pop(name)) for name in _WAYS if name in options]
    sparse = "sparse" if options.pop("sparse", False) else ""
    with_ways = {each.identity.variant for each in group if each.identity.options.keys() & _WAYS}
    variant = "" if way and len(with_ways) == 1 else it.variant
    mark = patch_mark(cell) if mark_patches and "patches" not in options else ""
    words = [
        variant,
        translation_mark(cell),
        *way,
        sparse,
        assignments_text(chosen | options),
        mark,
    ]
    return " ".join(filter(None, words))


def cell_name(cell: Cell, group: Sequence[Cell], mark_patches: bool = True) -> str:
    """The backend, and as much more as tells it from the rest of its group, and from a user's."""
    backend = cell.identity.backend
    if sum(other.identity.backend == backend for other in group) != 1:
        return f"{backend} ({variant_text(cell, group, mark_patches)})"
    patched = patch_mark(cell) if mark_patches else ""
    marks = ", ".join(filter(None, [translation_mark(cell), patched]))
    return f"{backend} ({marks})" if marks else backend


def distinguishing(traits: Sequence[Mapping[str, Any]]) -> list[str]:
    """For each set of traits, those in which the sets differ."""
    first = traits[0] if traits else {}
    varying = {
        name for each in traits for name in {**first, **each} if each.get(name) != first.get(name)
    }
    return [assignments_text({k: v for k, v in each.items() if k in varying}) for each in traits]


def settings_of(it: Identity) -> dict[str, Any]:
    return {"op": it.op, "dtype": it.dtype, "threads": it.threads, "device": it.device}
