"""An overlay: a family's own virtual environment, which falls back on the user's packages.

A family has one *home* in the cache for each of the user's environments. An overlay is built in a
new folder there, and counts only once the link `current` points to it.
"""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

import msgspec
import platformdirs

from gradmark.backends.environments.interpreter import Interpreter
from gradmark.backends.traits import Family

CURRENT = "current"
MANIFEST = "gradmark.json"


@dataclass(frozen=True)
class Manifest:
    """What an overlay holds, and what it was made for."""

    requirements: list[str]  # the family's
    versions: dict[str, str]  # of the packages that it holds
    beneath: list[str]  # the user's site folders
    fingerprint: str  # of the user's packages
    conflicts: list[str]  # that could not be avoided, and that the user was told of


@dataclass(frozen=True)
class Overlay:
    folder: Path
    manifest: Manifest

    @property
    def python(self) -> Path:
        return python_in(self.folder)

    @property
    def lasting_python(self) -> Path:
        """For the user: it stays the same after an upgrade."""
        return python_in(self.folder.with_name(CURRENT))


def home_of(family: Family, interpreter: Interpreter) -> Path:
    chosen = os.environ.get("GRADMARK_CACHE_DIR")
    cache = Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("gradmark")
    key = hashlib.sha256(ascii([interpreter.prefix, interpreter.kind]).encode()).hexdigest()[:12]
    return cache.absolute() / "environments" / f"{family.name}-{key}"


def overlay_in(home: Path) -> Overlay | None:
    try:
        folder = home / (home / CURRENT).readlink()
        return Overlay(folder, msgspec.json.decode((folder / MANIFEST).read_bytes(), type=Manifest))
    except (OSError, msgspec.DecodeError):
        return None


def python_in(folder: Path) -> Path:
    return folder / "bin" / "python"


def site_folders_in(folder: Path) -> list[str]:
    return [str(each) for each in folder.glob("lib/*/site-packages")]
