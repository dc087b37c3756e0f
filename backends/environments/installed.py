"""Whether a family is installed, and which interpreter runs it. No framework is imported."""

import shlex
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec

from gradmark.backends.environments.interpreter import Interpreter, interpreter_at
from gradmark.backends.environments.overlay import Overlay, home_of, overlay_in, site_folders_in
from gradmark.backends.environments.packages import conflicts, fingerprint, packages_in
from gradmark.backends.traits import Family
from gradmark.diagnostics import Diagnostic

# Reading every package's metadata takes a few tenths of a second.
_new_conflicts: dict[tuple[str, str], list[str]] = {}  # by overlay and the user's fingerprint


@dataclass(frozen=True)
class Installation:
    python: str  # that its workers run on
    overlay: Overlay | None = None  # none if it is in the user's own environment
    lack: Diagnostic | None = None  # why it cannot run, with the remedy


def is_installed(family: Family) -> bool:
    return installation_of(family).lack is None


def installation_of(family: Family, python: str = sys.executable) -> Installation:
    """For the environment of `python`. Only another than this one takes a process to ask."""
    interpreter = interpreter_at(python)
    if _has(interpreter, family):
        return Installation(python)
    command = install_command(family, python)
    overlay = overlay_in(home_of(family, interpreter)) if family.packages else None
    if overlay is None:
        lack = Diagnostic("not-installed", family=family.name, command=command)
        return Installation(python, lack=lack)
    if cause := _misfit(overlay, family, interpreter):
        lack = Diagnostic("overlay-is-unfit", family=family.name, cause=cause, command=command)
        return Installation(python, overlay, lack)
    return Installation(str(overlay.python), overlay)


def install_command(family: Family, python: str = sys.executable) -> str:
    if not family.packages:
        return family.install
    other = [] if python == sys.executable else ["--python", python]
    return shlex.join(["bench", "install", family.name, *other])


def overlaid_modules(families: Iterable[Family], python: str) -> dict[str, list[str]]:
    """The folders that hold the module of each family that has an overlay."""
    interpreter = interpreter_at(python)
    found = {}
    for family in families:
        if family.packages and (overlay := overlay_in(home_of(family, interpreter))):
            found[family.top_module] = site_folders_in(overlay.folder)
    return found


def is_on_path(family: Family, path: Sequence[str]) -> bool:
    return _is_code(PathFinder.find_spec(family.top_module, list(path)))


def _has(interpreter: Interpreter, family: Family) -> bool:
    if interpreter.executable != sys.executable:
        return is_on_path(family, interpreter.path)
    spec = find_spec(family.top_module)  # which knows of editable installs too
    return _is_code(spec) if family.packages else spec is not None


def _is_code(spec: ModuleSpec | None) -> bool:
    """Any folder called tensorflow beside the user's script would count as an empty package."""
    if spec is None:
        return False
    folders = spec.submodule_search_locations or []
    return spec.origin is not None or any("site-packages" in each for each in folders)


def _misfit(overlay: Overlay, family: Family, interpreter: Interpreter) -> Diagnostic | None:
    manifest, sites = overlay.manifest, site_folders_in(overlay.folder)
    if not (overlay.python.exists() and is_on_path(family, sites)):
        return Diagnostic("overlay-is-damaged")
    if manifest.requirements != list(family.packages):
        return Diagnostic("overlay-has-other-requirements", requirements=family.packages)
    if manifest.beneath != interpreter.site_folders:
        return Diagnostic("overlay-has-other-folders")
    now = fingerprint(interpreter.path)
    if now == manifest.fingerprint:
        return None
    key = str(overlay.folder), now
    if key not in _new_conflicts:
        upper = packages_in(sites, interpreter.version)
        found = map(str, conflicts(upper, packages_in(interpreter.path, interpreter.version)))
        _new_conflicts[key] = [each for each in found if each not in manifest.conflicts]
    if _new_conflicts[key]:
        return Diagnostic("overlay-has-conflicts", conflicts=_new_conflicts[key])
    return None
