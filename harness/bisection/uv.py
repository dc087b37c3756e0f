"""Asking uv about a package's releases, and installing them, from the user's own index."""

import ast
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote, urlparse

from gradmark.diagnostics import Diagnostic
from gradmark.errors import LoadError, UsageError
from gradmark.results.record.redaction import without_passwords

_UV_INDEXES = "UV_INDEX UV_DEFAULT_INDEX UV_INDEX_URL UV_EXTRA_INDEX_URL UV_FIND_LINKS".split()
_PIP_INDEXES = ("index-url", "extra-index-url", "find-links")
_PIP_SECTIONS = ("global", "install", ":env:")  # a later one overrides


class Uv:
    def __init__(self) -> None:
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
        program = shutil.which("uv", path=path)
        if program is None:
            raise UsageError("--package needs uv: pip install uv, or the extra gradmark[bisect]")
        self._program = program
        own = {name: os.environ[name] for name in _UV_INDEXES if name in os.environ}
        settings = {} if own else _pips_settings()
        # An index may hold a password, and every user of the machine can read a command line.
        self._variables = _index_variables(settings)
        self._options = ["--no-index"] if "no-index" in settings else []
        if "extra-index-url" in settings:
            self._options.append("--index-strategy=unsafe-best-match")  # as pip does
        indexes = [f"{name}={value}" for name, value in (own | self._variables).items()]
        self.index = without_passwords(" ".join(indexes + self._options))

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
        command = [self._program, "pip", *arguments, *self._options]
        command += ["--python", sys.executable, "--color", "never", "--no-progress"]
        env = os.environ | self._variables
        done = subprocess.run(command, input=given, env=env, capture_output=True, text=True)
        if done.returncode:
            said = without_passwords(" ".join(done.stderr.split()))
            raise LoadError(Diagnostic("uv-failed", said=said))
        return done


def _pips_settings() -> dict[str, str]:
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
    if settings.pop("no-index", "no").lower() in ("1", "true", "yes", "on"):
        return {"no-index": "yes", "find-links": settings.get("find-links", "")}
    return settings


def _index_variables(settings: Mapping[str, str]) -> dict[str, str]:
    found = {name: list(filter(_exists, settings.get(name, "").split())) for name in _PIP_INDEXES}
    variables = {
        "UV_INDEX_URL": " ".join(found["index-url"]),
        "UV_EXTRA_INDEX_URL": " ".join(found["extra-index-url"]),
        "UV_FIND_LINKS": ",".join(map(_without_commas, found["find-links"])),
    }
    return {name: value for name, value in variables.items() if value}


def _without_commas(location: str) -> str:
    if urlparse(location).scheme:
        return location.replace(",", "%2C")
    return Path(location).expanduser().absolute().as_uri()


def _exists(location: str) -> bool:
    """pip passes over a folder that is not there, and uv stops at it."""
    url = urlparse(location)
    return url.scheme not in ("", "file") or Path(unquote(url.path)).expanduser().exists()
