"""The ways to use gradmark, and what each of them calls an option."""

import json
from dataclasses import dataclass
from typing import Literal

# `bench`; `gradmark.run` with a problem; and `gradmark.measure` with a function and its arguments
Surface = Literal["command", "python", "call"]

_SINGULAR = {"params": "param", "options": "option"}
_BOOLEANS = {"true": "True", "false": "False"}


@dataclass(frozen=True)
class BySurface:
    """Words that differ by more than an option's spelling. A surface left out has the last's."""

    command: str
    python: str | None = None
    call: str | None = None

    def on(self, surface: Surface) -> str:
        if surface == "call" and self.call is not None:
            return self.call
        if surface != "command" and self.python is not None:
            return self.python
        return self.command


def spelled(setting: str, surface: Surface) -> str:
    """An option, such as `timeout`, `check=false`, `op=vjp` or `options.chunk=8`."""
    path, _, value = setting.partition("=")
    name, _, key = path.partition(".")
    return _as_flag(name, key, value) if surface == "command" else _as_keyword(name, key, value)


def _as_flag(name: str, key: str, value: str) -> str:
    flag = _SINGULAR.get(name, name).replace("_", "-")
    if key:
        return f"--{flag} {key}={value}" if value else f"--{flag} {key}"
    if value == "false":
        return f"--no-{flag}"
    return f"--{flag}" if value in ("", "true") else f"--{flag} {value}"


def _as_keyword(name: str, key: str, value: str) -> str:
    if key:
        return f'{name}={{"{key}": {_literal(value) if value else "..."}}}'
    return f"{name}={_literal(value) if value else '...'}"


def _literal(value: str) -> str:
    if value in _BOOLEANS:
        return _BOOLEANS[value]
    try:
        float(value)
    except ValueError:
        return json.dumps(value, ensure_ascii=False)
    return value
