"""The record's types as JSON. msgspec converts them, and only the layout is written here.

A line is flat: the fields of a cell's identity stand beside the others. A reader ignores the fields
that it does not know. msgspec is imported where it is used, as `bench --help` must not wait for it.

A type that has gained fields has `slots`. Without them, msgspec would not write a field that an old
line lacks, since it leaves the default on the class.
"""

import json
import math
from collections.abc import Mapping
from typing import Any, TypeVar

from gradmark.diagnostics import Diagnostic
from gradmark.results.record.bisection import Bisection, RevisionGate
from gradmark.results.record.cell import Cell
from gradmark.results.record.comparison import METRICS, Comparison, ComparisonSet
from gradmark.results.record.header import Header

SCHEMA = 1

T = TypeVar("T")
JsonObject = dict[str, Any]


def dumps(data: Any, indent: int | None = None) -> str:
    """Strict JSON: what is not a finite number becomes null."""
    return json.dumps(_finite(data), allow_nan=False, indent=indent)


def loads(text: bytes | str) -> Any:
    """Raises ValueError for a number that is not finite, which `dumps` never writes.

    msgspec's own parser would refuse the lone surrogates that a file's name may hold.
    """
    return json.loads(text, parse_float=_finite_float, parse_constant=_finite_float)


def to_json(value: object) -> Any:
    import msgspec

    return msgspec.to_builtins(value, enc_hook=_encoded)


def from_json(data: object, kind: type[T]) -> T:
    """Raises ValueError if a field is missing, or has another type."""
    import msgspec

    return msgspec.convert(data, kind, dec_hook=_decoded)


def header_line(header: Header) -> JsonObject:
    return {"kind": "run", "schema": SCHEMA, **to_json(header)}


def cell_json(cell: Cell) -> JsonObject:
    data = _flat(cell)
    del data["arrays"]  # each has a line of its own
    for row in data["profile"]:
        if not row["fused"]:
            del row["fused"]
    return data


def read_cell(data: Mapping[str, Any]) -> Cell:
    return from_json({**data, "identity": data, "arrays": {}}, Cell)


def comparison_json(comparison: Comparison) -> JsonObject:
    data = _flat(comparison)
    for metric in METRICS:
        if data[metric]["needs"] is None:
            del data[metric]["needs"]
    return data


def read_comparison(data: Mapping[str, Any]) -> Comparison:
    return from_json({**data, "identity": data}, Comparison)


def revision_gate_json(gate: RevisionGate) -> JsonObject:
    data: JsonObject = to_json(gate)
    del data["comparison"]
    change = gate.comparison.metrics[gate.metric] if gate.metric else None
    figures = {"ratio": change and change.ratio, "ci": change and change.ci}
    return data | figures | comparison_json(gate.comparison)


def read_revision_gate(data: Mapping[str, Any]) -> RevisionGate:
    return from_json({**data, "comparison": {**data, "identity": data}}, RevisionGate)


def comparison_set_json(compared: ComparisonSet) -> JsonObject:
    cells = [comparison_json(each) for each in compared.worst_first]
    return {
        "verdict": compared.verdict,
        "base": compared.base,
        "head": compared.head,
        "differences": list(compared.differences),
        "lent": list(compared.lent),
        "cells": [cell for cell in cells if cell["verdict"] != "skipped"],
        "skipped": [cell for cell in cells if cell["verdict"] == "skipped"],
    }


def bisection_json(bisection: Bisection) -> JsonObject:
    return {
        "culprit": next(iter(bisection.culprits), None),
        "culprits": bisection.culprits,
        "good": bisection.good,
        "bad": bisection.bad,
        "package": bisection.package,
        "found": to_json(bisection.found or []),
        "steps": [revision_gate_json(gate) for gate in bisection.steps],
    }


def _flat(value: Cell | Comparison) -> JsonObject:
    data = to_json(value)
    identity = data.pop("identity")
    return {**identity, **data}


def _decoded(kind: type[Diagnostic], fields: Any) -> Diagnostic:
    return kind.from_json(dict(fields))


def _encoded(value: Any) -> Any:
    """msgspec knows neither a diagnostic nor NumPy's scalars."""
    return value.to_json() if isinstance(value, Diagnostic) else value.item()


def _finite(data: Any) -> Any:
    if isinstance(data, float):
        return data if math.isfinite(data) else None
    if isinstance(data, Mapping):
        return {key: _finite(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_finite(value) for value in data]
    return data


def _finite_float(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{text} is not a finite number")
    return number
