"""The commands and their flags. Each imports its work only when it runs, to keep --help quick."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gradmark.cli.flags import (
    Json,
    Junit,
    Markdown,
    Out,
    Resume,
    Scheduler,
    Strict,
    Threshold,
    option,
)
from gradmark.cli.selection_flags import Given, selects_cells
from gradmark.plan.parsing import variables
from gradmark.problems.catalogue import BUILT_IN

if TYPE_CHECKING:
    from gradmark.measuring import Setup
    from gradmark.recording import Kind

ONE_PROBLEM = "One problem: a built-in, FILE.py or FILE.py:NAME."

commands = typer.Typer()


def _add_run_command(kind: "Kind", text: str) -> None:
    @commands.command(kind, help=text)
    @selects_cells()
    def command(
        given: Given,
        context: typer.Context,
        out: Out = None,
        resume: Resume = None,
        scheduler: Scheduler = None,
        json: Json = False,
    ) -> None:
        from gradmark.cli.run_command import run

        raise typer.Exit(run(given, out, resume, scheduler, json, kind, _setup(context)))


_add_run_command(
    "run",
    "Check, time and rank a problem's backends.\n\n"
    "Options that select cells take comma lists, may be repeated, and multiply out.",
)
_add_run_command("check", "Check every result against finite differences, and time nothing.")
_add_run_command(
    "profile",
    "Show where a call's time goes, operation by operation, and save a trace for Perfetto.",
)


@commands.command()
@selects_cells()
def gate(
    given: Given,
    context: typer.Context,
    base: Annotated[
        str | None, option("--base", "GIT_REF|DIR", "The tree to compare the working tree with.")
    ] = None,
    base_python: Annotated[
        str | None, option("--base-python", "PATH", "Run the base under this interpreter.")
    ] = None,
    base_env: Annotated[
        list[str] | None, option("--base-env", "K=V", "Set a variable on the base's side alone.")
    ] = None,
    threshold: Threshold = None,
    budget: Annotated[
        float | None, option("--budget", "SECONDS", "For undecided cells. Default: 60 a cell.")
    ] = None,
    strict: Strict = False,
    scheduler: Scheduler = None,
    out: Out = None,
    markdown: Markdown = None,
    junit: Junit = None,
    json: Json = False,
) -> None:
    """Fail if a cell got slower, hungrier or broken. Both sides are measured here and now."""
    from gradmark.cli import gate_command
    from gradmark.gate.preparation import GateOptions
    from gradmark.gate.sides import Base

    base_side = Base(base, base_python, variables("--base-env", base_env or []))
    options = GateOptions(base_side, threshold, budget, strict, scheduler)
    destinations = gate_command.Destinations(json, markdown, junit)
    raise typer.Exit(gate_command.gate(given, options, out, destinations, _setup(context).config))


@commands.command()
@selects_cells()
def bisect(
    given: Given,
    context: typer.Context,
    ends: Annotated[
        str | None, typer.Argument(metavar="GOOD..BAD", help="Two commits, or two versions.")
    ] = None,
    package: Annotated[
        str | None, option("--package", "NAME", "Search this library's releases, such as jax.")
    ] = None,
    threshold: Threshold = None,
    budget: Annotated[
        float | None, option("--budget", "SECONDS", "For each undecided step. Default: 120.")
    ] = None,
    out: Out = None,
    resume: Resume = None,
    markdown: Markdown = None,
    json: Json = False,
) -> None:
    """Find the commit or the release at which a cell got slower, hungrier, broken or better."""
    from gradmark.cli import bisect_command

    config = _setup(context).config
    raise typer.Exit(
        bisect_command.bisect(
            given, ends, package, threshold, budget, out, resume, markdown, json, config
        )
    )


@commands.command()
@selects_cells(
    problem=ONE_PROBLEM,
    backend="The one that you use today. Default: the first that can run it.",
    variant="The one that you use today. Default: the problem's own function.",
    threads="As many as you use today. Default: what your framework would take.",
)
def advise(
    given: Given,
    context: typer.Context,
    budget: Annotated[
        float | None, option("--budget", "SECONDS", "For everything. Default: 120.")
    ] = None,
    out: Out = None,
    markdown: Markdown = None,
    json: Json = False,
) -> None:
    """Say why a gradient is slow, and measure changes that may help."""
    from gradmark.cli import advise_command

    raise typer.Exit(advise_command.advise(given, budget, out, markdown, json, _setup(context)))


@commands.command()
@selects_cells(
    problem=ONE_PROBLEM,
    backend="What to time the kernel against. Default: the reverse backends.",
    dtype="float64 or float32. Default: that of the problem's own inputs.",
    variant="What to derive it from. Default: the problem's own function.",
)
def derive(
    given: Given,
    context: typer.Context,
    out: Annotated[Path, option("--out", "FILE.py", "Default: rule.py.")] = Path("rule.py"),
    target: Annotated[str, option("--for", "NAME", "numpy (default), torch or jax.")] = "numpy",
    json: Json = False,
) -> None:
    """Write a fused value-and-gradient kernel as a file, check it, and measure its gain."""
    from gradmark.cli import derive_command

    raise typer.Exit(derive_command.derive(given, out, target, json, _setup(context)))


@commands.command()
def gradbench(
    context: typer.Context,
    backend: Annotated[str, option("--backend", "NAME", "One backend, such as jax-reverse.")],
    threads: Annotated[int, option("--threads", "N", "Default: 1.")] = 1,
    timeout: Annotated[
        float, option("--timeout", "SECONDS", "For each message. Default: 600.")
    ] = 600.0,
    max_memory: Annotated[
        str | None, option("--max-memory", "SIZE", "Such as 8GiB. Default: half of what is free.")
    ] = None,
) -> None:
    """Be a tool of GradBench: answer its protocol, on standard input and output."""
    from gradmark.cli import gradbench_command

    gradbench_command.serve(backend, threads, timeout, max_memory, _setup(context))


@commands.command()
def compare(
    base_run: Path,
    head_run: Path,
    threshold: Threshold = None,
    strict: Strict = False,
    markdown: Markdown = None,
    junit: Junit = None,
    json: Json = False,
) -> None:
    """Compare two stored runs. Times drift between runs, so only a gate sees small changes."""
    from gradmark.cli import gate_command

    destinations = gate_command.Destinations(json, markdown, junit)
    raise typer.Exit(gate_command.compare(base_run, head_run, threshold, strict, destinations))


@commands.command()
def export(
    form: Annotated[
        str,
        option(
            "--format",
            "NAME",
            "csv, markdown, junit, pytest-benchmark, github-action, bencher, or npz for arrays.",
        ),
    ],
    run: Annotated[Path | None, typer.Argument(help="Default: the latest.")] = None,
    out: Annotated[Path | None, option("--out", "FILE", "Default: standard output.")] = None,
) -> None:
    """Write a stored run or gate in another tool's format."""
    from gradmark.cli import export_command

    export_command.export(run, form, out)


@commands.command()
def report(
    runs: Annotated[
        list[Path] | None,
        typer.Argument(help="Runs, gates or folders of them. Default: the latest."),
    ] = None,
    out: Annotated[Path | None, option("--out", "FILE", "Default: report.html.")] = None,
    plots: Annotated[
        Path | None, option("--plots", "DIR", "Also save every plot there, as PNG and SVG.")
    ] = None,
    show: Annotated[bool, typer.Option("--open", help="Open the page in a browser.")] = False,
) -> None:
    """Write one self-contained HTML page."""
    from gradmark.cli import report_command

    report_command.report(runs or [], out, plots, show)


@commands.command("list")
def list_(
    context: typer.Context,
    problem: Annotated[
        list[str] | None,
        typer.Option("--problem", metavar="NAME", help="Describe these, such as FILE.py."),
    ] = None,
    json: Json = False,
) -> None:
    """Show the problems, their parameters, and the backends."""
    from gradmark.cli import list_command

    list_command.show(problem or [*BUILT_IN], json, _setup(context))


@commands.command()
def install(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="NAME...", help="Families or backends that `bench list` shows."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what it would do.")] = False,
    upgrade: Annotated[bool, typer.Option("--upgrade", help="Take the newest release.")] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Delete its environment.")] = False,
    python: Annotated[
        str | None, option("--python", "PATH", "For this interpreter, such as a gate's base.")
    ] = None,
) -> None:
    """Download a framework into an environment of its own, in your cache."""
    from gradmark.cli import install_command

    install_command.install(names or [], python, upgrade, remove, dry_run)


def _setup(context: typer.Context) -> "Setup":
    from gradmark.measuring import Setup

    return context.ensure_object(Setup)
