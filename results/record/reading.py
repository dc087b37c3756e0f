"""From a record's lines to its run. A line that is damaged raises one of `DAMAGE`."""

from pathlib import Path
from typing import Any, TypedDict

from gradmark.results.record import json_forms
from gradmark.results.record.advice import Consultation
from gradmark.results.record.bisection import SuspectRevisions
from gradmark.results.record.cell import Identity
from gradmark.results.record.details import Artifact, Excerpt
from gradmark.results.record.header import AdviceHeader, BisectionHeader, GateHeader, PlainHeader
from gradmark.results.record.json_forms import JsonObject, from_json
from gradmark.results.record.migration import upgraded
from gradmark.results.record.run import AdviceRun, BisectionRun, GateRun, PlainRun, Run

DAMAGE = (ValueError, KeyError, TypeError, RecursionError)


class _Selection(TypedDict, total=False):
    """What the reports rely on. The rest is the harness's own."""

    sizes: list[str]
    params: dict[str, list[Any]]
    dtypes: list[str]
    threads: list[int]
    devices: list[str]
    env: dict[str, str]


class _Problem(TypedDict, total=False):
    """Likewise."""

    parameters: dict[str, dict[str, Any]]
    sizes: dict[str, dict[str, Any]]
    places: dict[str, str]


def begin_run(path: Path, first_line: JsonObject) -> Run:
    """A run of the kind that the line says, with nothing in it yet."""
    line = upgraded(first_line)
    from_json(line.get("selection", {}), _Selection)
    from_json(line.get("problems", []), list[_Problem])
    if line.get("gate"):
        return GateRun(path, from_json(line, GateHeader))
    if line.get("bisect"):
        return BisectionRun(path, from_json(line, BisectionHeader))
    if line.get("advised"):
        return AdviceRun(path, from_json(line, AdviceHeader))
    return PlainRun(path, from_json(line, PlainHeader))


def add_line(run: Run, line: JsonObject) -> None:
    """One of a kind that this version does not know is passed over."""
    line = upgraded(line)
    match line["kind"], run:
        case "environment", _:
            run.environments[line["id"]] = line
        case "sources", _:
            run.sources |= from_json(line["files"], dict[str, str])
        case "cell", _:
            _add_cell(run, line)
        case "artifact", _:
            _add_artifact(run, line)
        case "excerpt", _:
            run.excerpts.append(from_json(line, Excerpt))
        case "comparison", GateRun() as gate:
            gate.comparisons.append(json_forms.read_comparison(line))
        case "step", BisectionRun() as bisection:
            bisection.steps.append(json_forms.read_revision_gate(line))
        case "bisection", BisectionRun() as bisection:
            bisection.found = from_json(line["found"], list[SuspectRevisions])
        case "advice", AdviceRun() as advice:
            advice.consultation = from_json(line, Consultation)


def _add_cell(run: Run, line: JsonObject) -> None:
    cell = json_forms.read_cell(line)
    if names := line.get("artifacts"):
        run.missing_arrays[cell.identity] = set(names)
    run.cells.append(cell)


def _add_artifact(run: Run, line: JsonObject) -> None:
    """It follows its cell."""
    identity, name = from_json(line, Identity), str(line["name"])
    if not run.cells or run.cells[-1].identity != identity:
        raise ValueError("an artifact without its cell")
    run.cells[-1].arrays[name] = from_json(line, Artifact)
    run.missing_arrays.get(identity, set()).discard(name)
