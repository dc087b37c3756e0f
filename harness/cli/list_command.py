"""`bench list`."""

from dataclasses import asdict, replace
from typing import Any

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from gradmark.backends.catalogue import BACKENDS
from gradmark.backends.environments.installed import install_command, installation_of
from gradmark.backends.traits import Backend
from gradmark.cli import display
from gradmark.measuring import Setup
from gradmark.measuring.config import MeasureConfig
from gradmark.measuring.discovery import discover
from gradmark.plan.parsing import problem_names
from gradmark.plan.selection import Selection
from gradmark.problems.description import (
    Description,
    ImplementationDescription,
    ParameterDescription,
)
from gradmark.problems.operators import OPERATORS
from gradmark.processes.environment import WorkerEnvironment
from gradmark.reports.text.columns import table
from gradmark.reports.text.labels import assignments_text, plain


def show(names: list[str], as_json: bool, setup: Setup) -> None:
    with replace(setup, config=MeasureConfig(timed=False)).open_pool(Selection()) as pool:
        problems = discover(pool, WorkerEnvironment(), problem_names("--problem", names))
    backends = [_backend(backend) for backend in BACKENDS.values()]
    if as_json:
        described = [asdict(problem) for problem in problems]
        display.print_json({"problems": described, "backends": backends, "ops": list(OPERATORS)})
        return
    console = display.results_console()
    for problem in problems:
        _print_problem(console, problem)
    rows = [[each["name"], each["mode"], _what_runs(each)] for each in backends]
    styles = ["" if each["installed"] else "dim" for each in backends]
    console.print(table(["<backend", "<mode", "<what runs"], rows, styles, console.width))
    console.print(Text(f"\nOperators: {', '.join(OPERATORS)}"))


def _backend(backend: Backend) -> dict[str, Any]:
    found = installation_of(backend.family)
    overlay = None if found.lack else found.overlay
    command = install_command(backend.family)
    is_outdated = found.lack and found.overlay
    return {
        "name": backend.name,
        "family": backend.family.name,
        "mode": backend.mode,
        "summary": backend.summary,
        "installed": found.lack is None,
        "install": f"must be installed again: {command}"
        if is_outdated
        else f"not installed: {command}",
        "python": str(overlay.lasting_python) if overlay else None,
        "packages": overlay.manifest.versions if overlay else None,
    }


def _what_runs(backend: dict[str, Any]) -> str:
    if not backend["installed"]:
        return str(backend["install"])
    return f"{backend['summary']} (installed)" if backend["python"] else str(backend["summary"])


def _print_problem(console: Console, problem: Description) -> None:
    parameters = {name: _values(each) for name, each in problem.parameters.items()}
    sizes = [f"{name} ({assignments_text(size)})" for name, size in problem.sizes.items() if size]
    lines = {
        "wrt": ", ".join(problem.wrt),
        "parameters": assignments_text(parameters),
        "sizes": ", ".join(sizes),
        "variants": ", ".join(_name(i) for i in problem.implementations if i.kind == "variant"),
        "rules": ", ".join(_name(i) for i in problem.implementations if i.kind == "rule"),
        "also has": ", ".join(f"a {role}" for role in problem.hooks),
    }
    console.print(Text.assemble((plain(problem.name), "bold"), "  ", plain(problem.summary)))
    for label, text in lines.items():
        if text:
            line = Text.assemble((f"{label:<12}", "dim"), plain(text))
            console.print(Padding(line, (0, 0, 0, 2), expand=False))
    console.print()


def _values(parameter: ParameterDescription) -> str:
    """Its default first."""
    values = [str(each) for each in dict.fromkeys([parameter.default, *(parameter.allowed or [])])]
    if parameter.file_unsets is not None:
        values.append("FILE")
    return "|".join(values)


def _name(implementation: ImplementationDescription) -> str:
    traits = (implementation.using, implementation.op, implementation.device)
    unusual = [each for each in traits if each and each not in ("gradient", "cpu")]
    return f"{implementation.name} ({', '.join(unusual)})" if unusual else implementation.name
