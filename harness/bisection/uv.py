"""Asking uv about a package's releases, and installing them, from the user's own index."""

import ast
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote, urlparse

from gradmark.errors import LoadError, UsageError

_UV_INDEXES = "UV_INDEX UV_DEFAULT_INDEX UV_INDEX_URL UV_EXTRA_INDEX_URL UV_FIND_LINKS".split()
_PIP_INDEXES = ("index-url", "extra-index-url", "find-links")
_PIP_SECTIONS = ("global", "install", ":env:")  # a later one overrides


class Uv:
    def __init__(self) -> None:
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
        if not (program := shutil.which("uv", path=path)):
            raise UsageError("--package needs uv: pip install uv, or the extra gradmark[bisect]")
        self._program = program
        own = [f"{name}={os.environ[name]}" for name in _UV_INDEXES if name in os.environ]
        self._index_options = [] if own else list(_pips_index_options())
        self.index = " ".join(own or self._index_options)  # it may hold a password

    def latest(self, requirement: str) -> str:
        """The newest version that meets it, and can be installed in this interpreter."""
        done = self._run("compile", "-", "--no-deps", "--no-header", given=requirement)
        return str(re.findall(r"^\S+==(\S+)", done.stdout, re.MULTILINE)[0])

    def changes_for(self, package: str, requirements: Sequence[str]) -> list[str]:
        """What would have to be installed to meet them, with all else left as it is here."""
        options = "--dry-run", "--break-system-packages", "--reinstall-package", package
        done = self._run("install", *options, *requirements)
        return re.findall(r"^ \+ (\S+==\S+)", done.stderr, re.MULTILINE)

    def install(self, pins: Sequence[str], folder: Path) -> None:
        self._run("install", "--no-deps", "--compile-bytecode", "--target", str(folder), *pins)

    def _run(self, *arguments: str, given: str = "") -> subprocess.CompletedProcess[str]:
        command = [self._program, "pip", *arguments, *self._index_options]
        command += ["--python", sys.executable, "--color", "never", "--no-progress"]
        done = subprocess.run(command, input=given, capture_output=True, text=True)
        if done.returncode:
            raise LoadError(f"uv says: {' '.join(done.stderr.split())}")
        return done


def _pips_index_options() -> Iterator[str]:
    """uv reads none of pip's settings, and would go to the public index in their place."""
    command = [sys.executable, "-m", "pip", "config", "list"]
    listing = subprocess.run(command, capture_output=True, text=True).stdout
    found = dict(re.findall(r"^(\S+?)=(.+)$", listing, re.MULTILINE))
    settings = {
        name: str(ast.literal_eval(found[key]))
        for section in _PIP_SECTIONS
        for name in (*_PIP_INDEXES, "no-index")
        if (key := f"{section}.{name}") in found
    }
    if settings.get("no-index", "no").lower() in ("1", "true", "yes", "on"):
        yield "--no-index"
        settings = {"find-links": settings.get("find-links", "")}
    for name in _PIP_INDEXES:
        yield from (f"--{name}={url}" for url in settings.get(name, "").split() if _exists(url))
    if "extra-index-url" in settings:
        yield "--index-strategy=unsafe-best-match"  # as pip does


def _exists(location: str) -> bool:
    """pip passes over a folder that is not there, and uv stops at it."""
    url = urlparse(location)
    return url.scheme not in ("", "file") or Path(unquote(url.path)).expanduser().exists()
