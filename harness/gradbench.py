"""A backend as a tool of GradBench: each line of its protocol gets one line in reply."""

from collections.abc import Callable
from typing import Any

import msgspec

from gradmark import __version__
from gradmark.backends.settings import Settings
from gradmark.errors import CellError, UsageError
from gradmark.measuring.config import MeasureConfig
from gradmark.processes.environment import WorkerEnvironment
from gradmark.processes.launcher import WorkerSpec
from gradmark.processes.pool import WorkerPool
from gradmark.protocol import R, Request
from gradmark.worker.gradbench.messages import DefineModule, EvaluateFunction
from gradmark.worker.messages import StartFramework

Reply = dict[str, Any]


class _Numbered(msgspec.Struct):
    id: int


class _Message(msgspec.Struct):
    kind: str


class _Define(msgspec.Struct):
    module: str


class _Evaluate(_Define):
    function: str
    input: msgspec.Raw  # only the worker parses it


class Tool:
    def __init__(self, settings: Settings, pool: WorkerPool, warn: Callable[[str], None]) -> None:
        self._settings, self._pool, self._warn = settings, pool, warn

    def reply_to(self, line: bytes) -> bytes:
        """Whatever goes wrong becomes the protocol's failure, with a null id if there is none."""
        number = None
        try:
            number = msgspec.json.decode(line, type=_Numbered).id
            reply = self._answer(line)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            reason = f"this is no message of the protocol ({error}): send one JSON object a line"
            reply = {"success": False, "error": reason}
        except UsageError as error:
            reply = {"success": False, "error": str(error)}
        except CellError as error:
            reply = {"success": False, "error": f"{error.status}: {error.cause.words('command')}"}
        return msgspec.json.encode({"id": number, **reply}) + b"\n"

    def _answer(self, line: bytes) -> Reply:
        match msgspec.json.decode(line, type=_Message).kind:
            case "start":
                backend, threads = self._settings.backend.name, self._settings.threads
                config = {"version": __version__, "backend": backend, "threads": threads}
                return {"tool": f"gradmark-{backend}", "config": config}
            case "define":
                self._ask(DefineModule(msgspec.json.decode(line, type=_Define).module))
                return {"success": True}
            case "evaluate":
                return self._evaluate(msgspec.json.decode(line, type=_Evaluate))
            case _:  # the protocol asks only that any other kind be acknowledged
                return {}

    def _evaluate(self, message: _Evaluate) -> Reply:
        output = self._ask(EvaluateFunction(message.module, message.function, bytes(message.input)))
        for note in output.notes:
            self._warn(f"{message.module}, {message.function}: {note.words('command')}")
        timings = [{"name": "evaluate", "nanoseconds": each} for each in output.runs_ns]
        if output.warm_up_ns is not None:
            timings.insert(0, {"name": "warm-up", "nanoseconds": output.warm_up_ns})
        return {"success": True, "output": msgspec.Raw(output.json), "timings": timings}

    def _ask(self, request: Request[R]) -> R:
        """Each message gets a new worker, as a cell does, so none inherits a cache or a crash."""
        pool, settings = self._pool, self._settings
        spec = WorkerSpec(WorkerEnvironment(), settings.backend, settings.threads)
        with pool.helper_worker(spec) as worker:
            worker.ask(StartFramework(settings), MeasureConfig.start_s)
            worker.pin(pool.cores.claimed)
            return worker.ask(request, pool.limits.timeout_s)
