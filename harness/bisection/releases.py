"""A range of a package's releases. Each lies in a cached folder, in front of what is installed."""

import contextlib
import os
import shlex
import shutil
import sys
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

import platformdirs
from filelock import FileLock
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidName, canonicalize_name
from packaging.version import InvalidVersion, Version

from gradmark.bisection.search import Chain
from gradmark.diagnostics import Diagnostic, diagnostic_of
from gradmark.errors import LoadError, UsageError
from gradmark.gate.sides import Side
from gradmark.installing.uv import Uv
from gradmark.plan.selection import Selection
from gradmark.processes.environment import WorkerEnvironment
from gradmark.processes.machine import short_hash


class Releases:
    def __init__(self, package: str, selection: Selection, say: Callable[[str], None]) -> None:
        try:
            self._package = canonicalize_name(package, validate=True)
        except InvalidName:
            raise UsageError(f"--package {package!r}: give a name alone, such as jax") from None
        self._selection, self._say, self._uv = selection, say, Uv()
        self._companions = _companions(self._package)
        self._cache = platformdirs.user_cache_path("gradmark").absolute() / "packages"

    def chain(self, good: str, bad: str) -> Chain:
        first, found = self._release(good), [self._release(bad)]
        if Version(first) >= Version(found[0]):
            raise UsageError(f"{good} does not come before {bad}: give the older version first")
        while found[-1] != first:
            try:
                found.append(self._uv.latest(f"{self._package}>{first},<{found[-1]}"))
            except LoadError:  # there is none between them
                found.append(first)
        clear = shlex.join(["rm", "-r", str(self._cache)])
        self._say(
            f"{len(found)} releases of {self._package}. Those that are tried are downloaded, "
            f"with whatever must change beside them. To clear them: {clear}; uv cache clean"
        )
        return found[::-1]

    def branches(self, parent: str, revision: str) -> list[Chain]:
        return []

    def subject(self, revision: str) -> str:
        return f"{self._package} {revision}"

    def side(self, revision: str) -> Side:
        wanted = [f"{self._package}=={revision}", *self._companions]
        pins = self._uv.changes_for(self._package, wanted)
        folder = self._installed([pin for pin in pins if pin == wanted[0] or not _is_here(pin)])
        others = {**os.environ, **self._selection.env}.get("PYTHONPATH")
        path = os.pathsep.join(filter(None, [str(folder), others]))
        environment = WorkerEnvironment(env={**self._selection.env, "PYTHONPATH": path})
        return Side(self.subject(revision), environment, self._selection.problems)

    def _release(self, version: str) -> str:
        """As the index spells it."""
        try:
            return self._uv.latest(f"{self._package}=={Version(version)}")
        except InvalidVersion:
            raise UsageError(
                f"{version!r} is no version: with --package, give a range such as 0.6.2..0.10.2"
            ) from None
        except LoadError as error:
            cause = diagnostic_of(error)
            raise UsageError(
                Diagnostic("release-not-found", package=self._package, version=version, cause=cause)
            ) from None

    def _installed(self, pins: list[str]) -> Path:
        key = short_hash(repr([pins, self._uv.index, sys.implementation.cache_tag]))
        folder = self._cache / f"{self._package}-{key}"
        try:
            self._cache.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{folder}.lock"):
                if not folder.exists():
                    self._say(f"Downloading {', '.join(pins)}")
                    draft = Path(f"{folder}.draft")
                    shutil.rmtree(draft, ignore_errors=True)
                    self._uv.install(pins, draft)
                    draft.rename(folder)
        except OSError as error:
            raise UsageError(
                f"cannot write {self._cache}: {error.strerror}. Point XDG_CACHE_HOME elsewhere"
            ) from None
        return folder


def _is_here(pin: str) -> bool:
    """uv does not see what an environment borrows from another."""
    name, _, version = pin.partition("==")
    installed = next(iter(metadata.distributions(name=name)), None)
    return installed is not None and installed.version == version


def _companions(package: str) -> list[str]:
    """What is installed and needs the package in step with itself, as jax needs jaxlib.

    What the package itself needs is matched by uv.
    """
    found = set()
    for each in metadata.distributions():
        for text in each.requires or []:
            with contextlib.suppress(InvalidRequirement):
                needed = Requirement(text)
                is_bounded = any(it.operator in ("==", "<=") for it in needed.specifier)
                if canonicalize_name(needed.name) == package and is_bounded and not needed.marker:
                    found.add(each.name)
    return sorted(found)
