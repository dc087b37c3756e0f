"""Asking uv about packages' releases, and installing them, from the user's own index."""

import ast
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote, urlparse

from packaging.utils import canonicalize_name

from gradmark.backends.environments.overlay import python_in
from gradmark.diagnostics import Diagnostic
from gradmark.errors import LoadError, UsageError
from gradmark.results.record.redaction import without_passwords

_UV_INDEXES = "UV_INDEX UV_DEFAULT_INDEX UV_INDEX_URL UV_EXTRA_INDEX_URL UV_FIND_LINKS".split()
_PIP_INDEXES = ("index-url", "extra-index-url", "find-links")
_PIP_SECTIONS = ("global", "install", ":env:")  # a later one overrides
_NO_NETWORK = re.compile(
    r"error sending request|Network connectivity is disabled|network was disabled"
)


class Uv:
    def __init__(self, python: str = sys.executable) -> None:
        """It works for the environment of `python`."""
        self._program, self._python = _program(), python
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
        done = self._pip("compile", "-", "--no-deps", "--no-header", given=requirement)
        return str(re.findall(r"^\S+==(\S+)", done.stdout, re.MULTILINE)[0])

    def changes_for(self, package: str, requirements: Sequence[str]) -> list[str]:
        """What would have to be installed to meet them, with all else left as it is here."""
        options = "--dry-run", "--break-system-packages", "--reinstall-package", package
        done = self._pip("install", *options, *requirements)
        return re.findall(r"^ \+ (\S+==\S+)", done.stderr, re.MULTILINE)

    def install(self, pins: Sequence[str], folder: Path) -> None:
        self._pip("install", "--no-deps", "--compile-bytecode", "--target", str(folder), *pins)

    def resolve(
        self,
        requirements: Sequence[str],
        preferred: Mapping[str, str],
        left_out: Iterable[str],
        refreshed: Iterable[str] = (),
    ) -> dict[str, str]:
        """A version of each package that they need: the preferred one, wherever that fits.

        For those that are `refreshed`, it asks the index again and takes the newest. A package that
        is required by its address has `@ URL` in place of a version.
        """
        with tempfile.TemporaryDirectory() as scratch:
            # uv keeps what it can of an earlier output, and drops what is for no platform.
            output, overrides = Path(scratch, "output.txt"), Path(scratch, "overrides.txt")
            output.write_text("".join(f"{name}=={it}\n" for name, it in preferred.items()))
            overrides.write_text("".join(f"{name}; sys_platform == 'none'\n" for name in left_out))
            options = ["--output-file", str(output), "--overrides", overrides.as_uri()]
            options += [f"--upgrade-package={name}" for name in refreshed]
            self._pip("compile", "-", "--no-header", *options, given="\n".join(requirements))
            pins = re.findall(r"^([\w.-]+)(?:==| )((?:@ )?\S+)", output.read_text(), re.MULTILINE)
        return {canonicalize_name(name): version for name, version in pins}

    def make_environment(self, folder: Path, versions: Mapping[str, str]) -> None:
        """A virtual one that holds these, and nothing that they need."""
        self._run("venv", "--no-project", "--python", self._python, str(folder))
        options = "--no-deps", "--compile-bytecode", "--python", str(python_in(folder))
        pins = [
            f"{name} {it}" if is_address(it) else f"{name}=={it}" for name, it in versions.items()
        ]
        self._run("pip", "install", "-r", "-", *options, *self._options, given="\n".join(pins))

    def _pip(self, *arguments: str, given: str = "") -> subprocess.CompletedProcess[str]:
        return self._run("pip", *arguments, *self._options, "--python", self._python, given=given)

    def _run(self, *arguments: str, given: str = "") -> subprocess.CompletedProcess[str]:
        command = [self._program, *arguments, "--color", "never", "--no-progress"]
        env = os.environ | self._variables
        done = subprocess.run(command, input=given, env=env, capture_output=True, text=True)
        if done.returncode:
            said = without_passwords(" ".join(done.stderr.split()))
            if _NO_NETWORK.search(said):
                raise LoadError(Diagnostic("index-is-unreachable", said=said))
            raise LoadError(Diagnostic("uv-failed", said=said))
        return done


def is_address(version: str) -> bool:
    return version.startswith("@")


def _program() -> str:
    try:
        from uv import find_uv_bin

        return find_uv_bin()
    except (ImportError, FileNotFoundError):  # a system's own uv comes without the module
        if program := shutil.which("uv"):
            return program
        raise UsageError("uv is missing from this environment: pip install uv") from None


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
