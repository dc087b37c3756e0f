"""Makes and removes one family's overlay. It may be killed at any point, and run again."""

import secrets
import shlex
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from gradmark.backends.environments.installed import (
    Installation,
    install_command,
    installation_of,
    is_on_path,
)
from gradmark.backends.environments.interpreter import Interpreter
from gradmark.backends.environments.overlay import (
    CURRENT,
    MANIFEST,
    Manifest,
    home_of,
    python_in,
    site_folders_in,
)
from gradmark.backends.environments.packages import (
    Packages,
    conflicts,
    fingerprint,
    packages_in,
    requirement_names,
)
from gradmark.backends.traits import Family
from gradmark.diagnostics import Diagnostic, diagnostic_of
from gradmark.errors import LoadError, UsageError
from gradmark.installing.resolving import Resolution, resolve
from gradmark.installing.uv import Uv

# Python reads these files in the order of their names, and the overlay's own must come first.
FALLBACK_FILE = "zz_users_environment.pth"


class Installer:
    def __init__(
        self, family: Family, interpreter: Interpreter, say: Callable[[str], None], dry_run: bool
    ) -> None:
        """With `dry_run`, it only says what it would do."""
        self._family, self._interpreter = family, interpreter
        self._say, self._dry_run = say, dry_run
        self._home = home_of(family, interpreter)
        self._command = install_command(family, interpreter.executable)

    def install(self, upgrade: bool = False) -> None:
        if not self._needs_work(upgrade):
            return
        with self._turn():
            if self._needs_work(upgrade):  # another process may have done it meanwhile
                try:
                    self._install(upgrade)
                except LoadError as error:
                    name, cause = self._family.name, diagnostic_of(error)
                    failure = Diagnostic("install-failed", family=name, cause=cause)
                    raise UsageError(failure) from None

    def remove(self) -> None:
        name = self._family.name
        if not self._home.exists():
            self._say(f"{name} has no environment of its own, so there is nothing to remove.")
        elif self._dry_run:
            self._say(f"It would remove {self._home}")
        else:
            with self._turn():
                (self._home / CURRENT).unlink(missing_ok=True)  # first, so that no part counts
                shutil.rmtree(self._home, ignore_errors=True)
            self._say(f"Removed {self._home}. `uv cache clean` frees uv's copies of the downloads.")

    def _installation(self) -> Installation:
        return installation_of(self._family, self._interpreter.executable)

    def _needs_work(self, upgrade: bool) -> bool:
        """If it does not, it says why."""
        name, found = self._family.name, self._installation()
        if found.lack or (found.overlay and upgrade):
            return True
        if found.overlay:
            self._say(f"{name} is already installed, in {self._home}")
            self._say(f"To look for a newer release: {self._command} --upgrade")
        else:
            self._say(f"{name} is already installed, in your own environment, and runs there.")
        return False

    def _install(self, upgrade: bool) -> None:
        family, interpreter = self._family, self._interpreter
        uv, found = Uv(interpreter.executable), self._installation()
        seen = fingerprint(interpreter.path)  # first, so that a change from now on is noticed
        users = packages_in(interpreter.path, interpreter.version)
        refreshed = requirement_names(family.packages) if upgrade else []
        resolution = resolve(family.packages, users, partial(uv.resolve, refreshed=refreshed))
        usable = None if found.lack else found.overlay
        if usable and usable.manifest.versions == resolution.versions:
            self._say(f"{family.name} is up to date, in {self._home}")
            return
        self._announce(resolution, users)
        if self._dry_run:
            self._say("Nothing was installed, as this is a dry run.")
            return
        self._home.mkdir(exist_ok=True)
        # A new name each time: the uv of a killed run may still be writing into the last one.
        folder = self._home / f"venv-{secrets.token_hex(4)}"
        try:
            uv.make_environment(folder, resolution.versions)
            self._finish(folder, users, seen)
        finally:
            self._remove_all_but_current()
        self._say(f"{family.name} is installed. Race it with --backend {family.name}")

    def _announce(self, resolution: Resolution, users: Packages) -> None:
        self._say(f"To download for {self._family.name}, unless uv has them already:")
        for name, version in resolution.versions.items():
            yours = f", while you keep your {users[name].version}" if name in users else ""
            self._say(f"- {name} {version}{yours}")
        self._say(f"They go into {self._home}")
        self._say("Everything else comes from your own environment, which is not changed.")
        for conflict in resolution.conflicts:
            self._say(f"warning: your {conflict}, so it may fail in {self._family.name}'s workers")

    def _finish(self, folder: Path, users: Packages, seen: str) -> None:
        """Lays the new environment over the user's, and makes it the current one."""
        family, beneath = self._family, self._interpreter.site_folders
        sites = site_folders_in(folder)
        if not (python_in(folder).exists() and is_on_path(family, sites)):
            packages = ", ".join(family.packages)
            raise UsageError(f"{packages} gives no module {family.top_module}: see Family.module")
        own = packages_in(sites, self._interpreter.version)
        found = conflicts(own, users)
        if lacking := [each.needs for each in found if each.package in own]:
            raise UsageError(
                f"{family.name} needs a package that is never downloaded for it. Put that into "
                f"your own environment, and try again: {shlex.join(['pip', 'install', *lacking])}"
            )
        lines = [f"import site; site.addsitedir({each!a})\n" for each in beneath]
        Path(sites[0], FALLBACK_FILE).write_text("".join(lines))
        known = [str(each) for each in found]
        versions = {name: own[name].version for name in sorted(own)}
        manifest = Manifest(list(family.packages), versions, beneath, seen, known)
        (folder / MANIFEST).write_bytes(msgspec.json.encode(manifest))
        link = folder.with_suffix(".link")
        link.symlink_to(folder.name)
        link.replace(self._home / CURRENT)

    def _remove_all_but_current(self) -> None:
        current = (self._home / CURRENT).resolve()
        for each in self._home.glob("venv-*"):
            if each.is_symlink():
                each.unlink()
            elif each.resolve() != current:
                shutil.rmtree(each, ignore_errors=True)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Once no other process is changing this family's home. A dry run writes nothing."""
        if self._dry_run:
            yield
            return
        try:
            self._home.parent.mkdir(parents=True, exist_ok=True)
            lock = FileLock(f"{self._home}.lock")
            try:
                held = lock.acquire(blocking=False)
            except Timeout:
                self._say(f"Waiting for another `{self._command}` to finish.")
                held = lock.acquire()
            with held:
                yield
        except OSError as error:
            raise UsageError(
                f"cannot write {self._home}: {error.strerror}. Point GRADMARK_CACHE_DIR elsewhere"
            ) from None
