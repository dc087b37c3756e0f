"""How the driver and a worker talk: a typed request, then its reply.

Requests are pickled. Replies are JSON, so that reading one never runs a user's code in the driver.
"""

import json
import typing
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from gradmark.diagnostics import Diagnostic, diagnostic_of
from gradmark.errors import CellError, UsageError
from gradmark.source_tree import SourceTree

R = TypeVar("R")

# A worker's variable: as JSON, the folders of each module that `bench install` has put apart.
OVERLAID_MODULES = "GRADMARK_OVERLAID_MODULES"


class Request(Generic[R]):
    """Something that a worker can be asked, whose reply is an `R`."""

    stage: ClassVar[Diagnostic | None] = None  # what a timeout says that the worker was busy with

    def read_reply(self, message: bytes) -> R:
        """Runs in the driver, and raises what the worker raised."""
        import msgspec  # a worker need not have it

        reply = json.loads(message)
        if "usage" in reply:
            raise UsageError(Diagnostic.from_json(reply["usage"]))
        if "failure" in reply:
            raise CellError(reply["status"], Diagnostic.from_json(reply["failure"]))
        [reply_type] = typing.get_args(vars(type(self))["__orig_bases__"][0])
        try:
            return typing.cast(R, msgspec.convert(reply["result"], reply_type, dec_hook=_decoded))
        except msgspec.ValidationError as error:  # such as a problem whose name is no string
            raise CellError("error", Diagnostic("ill-typed-reply", message=str(error))) from None


def _decoded(kind: type[Diagnostic], data: Any) -> Diagnostic:
    return kind.from_json(data)


def encode_result(result: Any) -> bytes:
    return json.dumps({"result": result}, default=_plain).encode()


def _plain(value: Any) -> Any:
    """Of a diagnostic, a dataclass, or one of NumPy's scalars."""
    if isinstance(value, Diagnostic):
        return value.to_json()
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return value.item()


def encode_error(error: UsageError | CellError) -> bytes:
    if isinstance(error, UsageError):
        return json.dumps({"usage": diagnostic_of(error)}, default=_plain).encode()
    return json.dumps({"status": error.status, "failure": error.cause}, default=_plain).encode()


@dataclass(frozen=True)
class ProcessSetup:
    """What a new process starts with, whether it is forked or not."""

    folder: Path
    variables: dict[str, str]
    log: Path  # takes whatever it prints


@dataclass(frozen=True)
class UseSourceTree(Request[None]):
    tree: SourceTree


@dataclass(frozen=True)
class WatchUnsentFiles(Request[None]):
    paths: list[str]


@dataclass(frozen=True)
class Preload(Request[float]):
    """Import these, for all the processes that will be forked. The reply is the seconds taken."""

    modules: tuple[str, ...]


class IsUpToDate(Request[bool]):
    """Whether all the files that a fork server has imported are still as they were."""


@dataclass(frozen=True)
class Fork(Request[int]):
    """The child's end of its own connection follows this request. The reply is its process id."""

    setup: ProcessSetup


@dataclass(frozen=True)
class Wait(Request[int]):
    """For a child that has been killed. The reply is as `Popen.returncode`."""

    pid: int
