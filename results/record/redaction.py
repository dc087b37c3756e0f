"""Keeping secrets out of a record, which is made to be sent around.

Every line passes through a `Redactor` as it is written, and again as it is read, since an older
record may hold anything. Pages, exports and JSON are made from what has been read.
"""

import itertools
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, Self

from gradmark.diagnostics import Diagnostic
from gradmark.results.record.cell import Cell
from gradmark.results.record.known_settings import KNOWN_SETTINGS
from gradmark.results.record.quotations import quotations

HIDDEN = "***"
GIVEN_NAMES = "GRADMARK_GIVEN"  # tells a worker which variables were given, with = between them
_VARIABLE_FLAGS = ("--env", "--base-env")
# `--resume` finds files and cells by these, so they stay as they are if a variable equals one.
_NAMING_FIELDS = frozenset({"params", "selection", "folder", "files", "source"})
# Whatever is in these may quote a secret, even as a single word.
_MESSAGE_FIELDS = frozenset({"reason", "notes", "diagnostics"})
# These are most of a record, and hold no text. They are listed by the kind of their line.
_BULK_FIELDS = {
    "cell": ("samples", "sample_means", "sample_rounds", "timeline"),
    "artifact": ("data",),
}

# One URL ends where the next begins, as in a list with commas.
_URL = re.compile(r"://(?:(?!://)\S)*")
# A password may hold a slash or an @. If a message was cut short, the host may be missing.
_LOGIN = re.compile(
    r"""(?<=^://)(?:
        [^/:@\[]*:(?![\d{}$]*(?:[/?#,'")]|$)).*(?=@)
        | [^/?#]+(?=@)
        | [^/:@\[,'"]+:(?![\d{$%<'"]|[A-Z]+\b)[^/@]+$
    )""",
    re.VERBOSE,
)
_BARE_LOGIN = re.compile(r"(^|=)[\w.-]+:(?!//)[^\s/]+(?=@[\w.-]+(?:[:/]|$))")
_URL_FIELD = re.compile(r"""(?<=[?&;#])([\w.-]+)=([^&;#,'")]+)""")
_SECRET_FIELD = re.compile(r"token|key|sig|secret|pass|pwd|auth|cred|session|code|jwt|sas", re.I)
_PLAIN_FIELD = re.compile(r"(key|code|session)=([a-z]{1,8}|\d{1,3})")  # such as key=train
_RANDOM = re.compile(r"(?=.*\d)(?=.*[a-zA-Z])[\w%+=-]{20,}")

_SECRET_NAME = (
    r"(?:token|secret|password|passwd|passphrase|credentials?|(?:api|access|secret)_?key)"
)
_SECRET_VARIABLE = re.compile(rf".*(?:{_SECRET_NAME}|_key)", re.I)
_ASSIGNED = r"""["']?\]?\s*[:=]\s*["']"""  # as in a = "…", {"a": "…"} and d["a"] = "…"
_SECRET_IN_CODE = re.compile(rf"""({_SECRET_NAME}{_ASSIGNED})[^\s"'<\[{{$]{{6,}}(?=["'])""", re.I)
# Such a value is no secret, and would be found in sentences that have nothing to do with it.
_COMMON_VALUE = re.compile(r".{0,5}|[a-z]{1,8}|[\d.]{1,8}|b?float\d+|/+", re.DOTALL)
_DIFFERENCE = re.compile(r"([^\s:]+): (.*) → (.*)", re.DOTALL)


def without_passwords(text: str) -> str:
    """With the login and the tokens of each URL hidden."""
    if "://" in text:
        text = _URL.sub(_public_url, text)
    if "@" in text and " " not in text:  # an address need not have a scheme
        text = _BARE_LOGIN.sub(rf"\1{HIDDEN}", text)
    return text


def _public_url(url: re.Match[str]) -> str:
    def public_field(field: re.Match[str]) -> str:
        name, value = field.groups()
        is_secret = _SECRET_FIELD.search(name) or _RANDOM.fullmatch(value)
        if is_secret and not _PLAIN_FIELD.fullmatch(field[0]):
            return f"{name}={HIDDEN}"
        return field[0]

    return _URL_FIELD.sub(public_field, _LOGIN.sub(HIDDEN, url[0]))


def public_value(name: str, value: str) -> str:
    """Of an environment variable. An empty one, which unsets it, stays empty."""
    return without_passwords(value) if name in KNOWN_SETTINGS or not value else HIDDEN


def public_variables(variables: Mapping[str, Any]) -> dict[str, str]:
    return {name: public_value(name, str(value)) for name, value in variables.items()}


def public_params(params: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _each_without_passwords(value) for name, value in params.items()}


class Redactor:
    def __init__(self, variables: Sequence[tuple[str, str]] = ()) -> None:
        """`variables` are the names and values that were given to a run, on either side.

        The user's code and its errors may quote them, or a token that this process inherited.
        """
        self._given = [
            (name, value)
            for name, value in variables
            if name not in KNOWN_SETTINGS and value not in ("", HIDDEN)
        ]
        self._stand_ins: dict[str, str] = {}  # by pattern
        self._values: re.Pattern[str] | None = None
        self._string = cache(self._uncached_string)  # a large record repeats itself
        self._watch_for([*_secret_variables(os.environ), *_secret_arguments(sys.argv)])
        self._watch_for([(f"${name}", value) for name, value in self._given])

    def _watch_for(self, secrets: Sequence[tuple[str, str]]) -> None:
        """Each is what to show, and the value that it stands for."""
        for stand_in, value in secrets:
            is_named_secret = _SECRET_VARIABLE.fullmatch(stand_in) and len(value) > 3
            is_given = (stand_in.removeprefix("$"), value) in self._given
            if (is_named_secret and is_given) or not _COMMON_VALUE.fullmatch(value):
                self._stand_ins |= dict.fromkeys(quotations(value), stand_in)
        self._stand_ins = dict(sorted(self._stand_ins.items(), key=lambda it: -len(it[0])))
        if self._stand_ins:
            self._values = re.compile("|".join(f"({pattern})" for pattern in self._stand_ins))
        self._string.cache_clear()

    @classmethod
    def of_run(cls, header: Mapping[str, Any], env: Mapping[str, str] | None = None) -> Self:
        """`env` has the values that a header no longer holds."""
        stored = header.get("selection", {}).get("env", {})
        typed = _typed_variables(header.get("command", []))
        redactor = cls([*stored.items(), *typed, *(env or {}).items()])
        redactor._watch_for([*_secret_arguments(header.get("command", []))])
        return redactor

    @classmethod
    def of_worker(cls, variables: Mapping[str, str]) -> Self:
        """For a worker's words, before they are cut short: half a secret is not recognised."""
        names = variables.get(GIVEN_NAMES, "").split("=")
        return cls([(name, variables[name]) for name in names if name in variables])

    def text(self, text: str) -> str:
        """For a message, or for code. A variable's value is replaced by `$NAME`."""
        if self._values:
            stand_ins = [*self._stand_ins.values()]
            text = self._values.sub(lambda found: stand_ins[(found.lastindex or 1) - 1], text)
        for name, value in self._given:
            assignment = rf"""(\b{re.escape(name)}{_ASSIGNED}){re.escape(value)}(?=["'])"""
            text = re.sub(assignment, rf"\1{HIDDEN}", text)
        return _SECRET_IN_CODE.sub(rf"\1{HIDDEN}", without_passwords(text))

    def line(self, line: Mapping[str, Any]) -> dict[str, Any]:
        """A copy of a record's line that may be shown to anyone."""
        if line["kind"] == "run":
            line = self._header(line)
        elif line["kind"] == "environment" and "settings" in line:
            self._watch_for([*_secret_variables(dict(line["settings"]))])  # an older record's
            line = {**line, "settings": public_variables(dict(line["settings"]))}
        bulk = {name: line[name] for name in _BULK_FIELDS.get(line["kind"], ()) if name in line}
        return {**self.data({**line, **dict.fromkeys(bulk)}), **bulk}

    def data(self, data: Any) -> Any:
        """A copy of any JSON."""
        if isinstance(data, str):
            return self._string(data)
        if isinstance(data, list | tuple):
            return [self.data(each) for each in data]
        if not isinstance(data, dict):
            return data
        copy = {}
        for key, value in data.items():
            if key in _NAMING_FIELDS:
                copy[key] = _each_without_passwords(value)
            elif key in _MESSAGE_FIELDS:
                copy[key] = self._message(value)
            else:
                copy[self.data(key)] = self.data(value)
        return copy

    def cell(self, cell: Cell) -> Cell:
        """For one that is shown without having been stored."""
        diagnostics = [Diagnostic.from_json(self._message(it.to_json())) for it in cell.diagnostics]
        reason, notes = self._message([cell.reason, cell.notes])
        return replace(cell, reason=reason, notes=notes, diagnostics=diagnostics)

    def _message(self, data: Any) -> Any:
        """A sentence, a diagnostic's JSON, or a list of either."""
        if isinstance(data, list | tuple):
            return [self._message(each) for each in data]
        if isinstance(data, dict):
            return {name: it if name == "code" else self._message(it) for name, it in data.items()}
        return self.text(data) if isinstance(data, str) else data

    def _uncached_string(self, text: str) -> str:
        """One word is a name, such as a backend's, which a variable's value may happen to equal."""
        return self.text(text) if " " in text else without_passwords(text)

    def _header(self, header: Mapping[str, Any]) -> dict[str, Any]:
        header = dict(header)
        if "command" in header:
            header["command"] = _public_command(header["command"])
        if "env" in (selection := header.get("selection", {})):
            header["selection"] = selection | {"env": public_variables(selection["env"])}
        if gate := header.get("gate"):
            title = gate["base"]
            for name, value in sorted(self._given, key=lambda each: -len(each[1])):
                title = title.replace(f"{name}={value}", f"{name}={HIDDEN}")
            differences = [*map(self._difference, gate.get("differences", []))]
            header["gate"] = gate | {"base": title, "differences": differences}
        return header

    def _difference(self, text: str) -> str:
        """The names of libraries and of hardware are in lower case."""
        if not (found := _DIFFERENCE.fullmatch(text)):
            return text
        name, *values = found.groups()
        if name.islower() and name not in dict(self._given):
            return text
        old, new = (each if each == "none" else public_value(name, each) for each in values)
        return f"{name}: {old} → {new}"


def _secret_variables(variables: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for name, value in variables.items():
        if _SECRET_VARIABLE.fullmatch(name):
            yield f"${name}", str(value)


def _secret_arguments(command: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The values of a script's options such as --token."""
    for word, following in itertools.pairwise([*command, ""]):
        flag, _, value = word.partition("=")
        if flag.startswith("-") and _SECRET_VARIABLE.fullmatch(flag.replace("-", "_")):
            yield HIDDEN, value or following


def _each_without_passwords(data: Any) -> Any:
    if isinstance(data, dict):
        return {name: _each_without_passwords(value) for name, value in data.items()}
    if isinstance(data, list):
        return [*map(_each_without_passwords, data)]
    return without_passwords(data) if isinstance(data, str) else data


def _public_command(command: Sequence[str]) -> list[str]:
    words = list(command)
    if words[:1] == ["python"]:  # the arguments are those of the user's own script
        return words[:2]
    for at, flag, name, value in _assignments(command):
        words[at] = f"{flag}{name}={public_value(name, value)}"
    return words


def _typed_variables(command: Sequence[str]) -> list[tuple[str, str]]:
    return [(name, value) for _, _, name, value in _assignments(command)]


def _assignments(command: Sequence[str]) -> Iterator[tuple[int, str, str, str]]:
    """Each word that sets a variable: its position, any flag in it, the name and the value."""
    for at, word in enumerate(command):
        flag, _, rest = word.partition("=")
        if at and command[at - 1] in _VARIABLE_FLAGS:
            yield at, "", flag, rest
        elif flag in _VARIABLE_FLAGS and rest:
            name, _, value = rest.partition("=")
            yield at, f"{flag}=", name, value
