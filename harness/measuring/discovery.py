"""Asking a site which problems `--problem` names, and what it will run them with."""

from pathlib import Path
from typing import Any

from gradmark import machine
from gradmark.errors import CellError, LoadError, MissingError, UsageError, unknown
from gradmark.measuring.site import Site
from gradmark.measuring.track import Track
from gradmark.problems.catalogue import BUILT_IN
from gradmark.problems.description import Description
from gradmark.problems.pickling import is_pickled


def discover(track: Track, site: Site, names: list[str]) -> list[Description]:
    """`names` are built-in names, `all`, `FILE.py` or `FILE.py:NAME`."""
    found: dict[str, Description] = {}
    for name in [each for given in names for each in (BUILT_IN if given == "all" else [given])]:
        source, wanted = split_name(name, site.folder)
        described = _ask(track, site, f"cannot load {source}", "describe", source=source)
        problems = {each["name"]: Description.from_json(each) for each in described}
        if wanted is not None and wanted not in problems:
            raise unknown(f"problem in {source},", wanted, problems, MissingError)
        for problem in problems.values() if wanted is None else [problems[wanted]]:
            other = found.setdefault(problem.name, problem)
            if (site.folder / other.source).resolve() != (site.folder / source).resolve():
                raise UsageError(
                    f"{other.source} and {source} both have a problem named {problem.name!r}: "
                    f"rename one with name=, or pick problems with FILE.py:NAME"
                )
    return list(found.values())


def environment_of(track: Track, site: Site) -> dict[str, Any]:
    libraries = _ask(
        track,
        site,
        f"{site.python} cannot be a worker, which needs Python 3.11 or newer and NumPy",
        "libraries",
    )
    variables = site.environment(track.scratch / "unused")
    return machine.environment(libraries, variables, site.env, track.selection.devices)


def split_name(name: str, folder: Path) -> tuple[str, str | None]:
    """The source, and the one problem that is wanted of it."""
    if name in BUILT_IN or is_pickled(name):
        return name, None
    file, _, wanted = (name, "", "") if name.endswith(".py") else name.rpartition(":")
    if not file.endswith(".py"):
        raise unknown("problem", name, [*BUILT_IN, "all", "FILE.py", "FILE.py:NAME"])
    path = folder / file
    if not path.is_file():
        beside = [str(Path(file).with_name(each.name)) for each in sorted(path.parent.glob("*.py"))]
        raise unknown("file", file, beside[:20], MissingError)
    return file, wanted or None


def _ask(track: Track, site: Site, failure: str, step: str, **arguments: Any) -> Any:
    try:
        with track.errand(site, capped=False) as worker:
            return worker.ask(step, track.errand_seconds, **arguments)
    except CellError as error:
        raise LoadError(f"{failure}: {error.reason}") from None
