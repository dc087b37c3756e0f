"""A worker's loop, and the state that its requests build up: a framework, then one session."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from multiprocessing.connection import Connection

from gradmark.backends.settings import Settings
from gradmark.errors import UsageError, full_disk
from gradmark.problems.description import Description
from gradmark.protocol import encode_error, encode_result
from gradmark.source_tree import SourceTree
from gradmark.worker import derived_rule, describe, faults, messages
from gradmark.worker.call_session import CallSession
from gradmark.worker.examiner import Examiner
from gradmark.worker.file_watch import FileWatch
from gradmark.worker.forking import Forked, Forking
from gradmark.worker.framework import Framework
from gradmark.worker.imports import OwnImports
from gradmark.worker.meters import roofline
from gradmark.worker.reference_session import ReferenceSession
from gradmark.worker.withheld_files import UnsentFiles
from gradmark.worker.workload_session import WorkloadSession


def serve(connection: Connection) -> None:
    """Answer requests until the driver hangs up."""
    worker = Worker(connection)
    while True:
        try:
            request = connection.recv()
        except (EOFError, ConnectionError):
            return
        try:
            reply = encode_result(request.answer(worker))
        except Forked as child:
            worker = Worker(connection := child.connection)
            continue
        except UsageError as error:
            reply = encode_error(error)
        except (Exception, SystemExit) as error:  # noqa: BLE001 - it becomes the cell's row
            adapter = worker.framework.adapter if worker.framework else None
            reply = encode_error(
                full_disk(error, "the temporary files") or faults.diagnose(error, adapter)
            )
        connection.send_bytes(reply)


class Worker:
    def __init__(self, connection: Connection) -> None:
        self.forking = Forking(connection)
        self.framework: Framework | None = None
        self._imports: OwnImports | None = None
        self._unsent: FileWatch | None = None
        self._session: CallSession | WorkloadSession | ReferenceSession | None = None

    def use_source_tree(self, tree: SourceTree) -> None:
        self._imports = OwnImports(tree)

    def watch_unsent_files(self, paths: Sequence[str]) -> None:
        self._unsent = FileWatch(UnsentFiles(paths))

    @contextmanager
    def verified_imports(self, audit: bool = False) -> Iterator[None]:
        with (
            self._imports.verified(audit) if self._imports else nullcontext(),
            self._unsent.watching() if audit and self._unsent else nullcontext(),
        ):
            yield

    def start_framework(self, settings: Settings) -> float:
        started = time.perf_counter()
        self.framework = Framework(settings)
        return time.perf_counter() - started

    def describe_problems(self, source: str) -> list[Description]:
        with self.verified_imports(audit=True):
            return describe.problems_in(source)

    list_libraries = staticmethod(describe.libraries)

    def open_reference(self, spec: messages.ReferenceSpec) -> None:
        self._session = ReferenceSession(spec)

    def measure_rates(self, working_bytes: float) -> dict[str, float]:
        assert self.framework
        return roofline.rates(self.framework.adapter, working_bytes)

    find_own_dtype = staticmethod(derived_rule.own_dtype)

    def write_rule(self, request: messages.WriteRule) -> None:
        assert self.framework
        derived_rule.write_rule(self.framework.adapter, request)

    def open_call(self, request: messages.OpenCall) -> None:
        assert self.framework
        self._session = CallSession(self.framework, request)

    def open_workload(self, request: messages.OpenWorkload) -> None:
        assert self.framework
        self._session = WorkloadSession(self.framework, request)

    def examiner(self, timed: messages.Timed) -> Examiner:
        assert isinstance(self._session, CallSession | WorkloadSession)
        return self._session.examiners[timed]

    @property
    def reference(self) -> ReferenceSession:
        assert isinstance(self._session, ReferenceSession)
        return self._session

    @property
    def call(self) -> CallSession:
        assert isinstance(self._session, CallSession)
        return self._session

    @property
    def workload(self) -> WorkloadSession:
        assert isinstance(self._session, WorkloadSession)
        return self._session
