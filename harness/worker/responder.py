"""Answers a worker's requests, and holds what they build up: a framework, then one session."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from gradmark import clock, protocol
from gradmark.backends.adapter import Adapter
from gradmark.errors import UsageError, full_disk
from gradmark.problems.loading import load_described
from gradmark.protocol import Request, encode_error, encode_result
from gradmark.source_lines import loaded_user_files
from gradmark.worker import derived_rule, describe, faults, forking, messages
from gradmark.worker.call_session import CallSession
from gradmark.worker.examiner import Examiner
from gradmark.worker.file_watch import FileWatch
from gradmark.worker.framework import Framework
from gradmark.worker.gradbench import messages as gradbench
from gradmark.worker.imports import OwnImports
from gradmark.worker.meters import roofline
from gradmark.worker.reference_session import ReferenceSession
from gradmark.worker.withheld_files import UnsentFiles
from gradmark.worker.workload_session import WorkloadSession


class Responder:
    def __init__(self) -> None:
        self._stamps: forking.Stamps = {}  # a fork server's
        self._framework: Framework | None = None
        self._imports: OwnImports | None = None
        self._unsent: FileWatch | None = None
        self._session: CallSession | WorkloadSession | ReferenceSession | None = None

    def reply(self, request: Request[Any]) -> bytes:
        """The encoded result, or whatever went wrong."""
        try:
            return encode_result(self._answer(request))
        except UsageError as error:
            return encode_error(error)
        except (Exception, SystemExit) as error:  # noqa: BLE001 - it becomes the cell's row
            adapter = self._framework.adapter if self._framework else None
            return encode_error(full_disk(error) or faults.diagnose(error, adapter))

    def _answer(self, request: Request[Any]) -> object:
        """The requests that need no session, and those that open one."""
        match request:
            case protocol.Preload(modules):
                seconds = forking.preload(modules)
                self._stamps = forking.stamps(forking.imported_paths())
                return seconds
            case protocol.IsUpToDate():
                return forking.stamps(self._stamps) == self._stamps
            case protocol.Wait(pid):
                return forking.wait(pid)
            case protocol.UseSourceTree(tree):
                self._imports = OwnImports(tree)
            case protocol.WatchUnsentFiles(paths):
                self._unsent = FileWatch(UnsentFiles(paths))
            case messages.StartFramework(settings):
                started = clock.now()
                self._framework = Framework(settings)
                return clock.now() - started
            case messages.ListSourceFiles():
                return loaded_user_files()
            case messages.DescribeProblems(source):
                with self._verified_imports(audit=True):
                    return describe.problems_in(source)
            case messages.ListLibraries(others):
                return describe.libraries(others)
            case messages.MeasureRates(working_bytes):
                return roofline.rates(self._adapter, working_bytes)
            case messages.FindOwnDtype():
                return derived_rule.own_dtype(request)
            case messages.WriteRule():
                return derived_rule.write_rule(self._adapter, request)
            case gradbench.DefineModule() | gradbench.EvaluateFunction():
                return self._answer_gradbench(request)
            case messages.OpenReference(spec):
                with self._verified_imports(audit=True):
                    self._session = ReferenceSession(spec)
            case messages.ImportLibraries(problem):
                load_described(problem)
                return self._started_framework.compilations > 0
            case messages.OpenCall():
                self._session = CallSession(self._started_framework, request)
            case messages.OpenWorkload():
                self._session = WorkloadSession(self._started_framework, request)
            case _:
                return self._answer_in_session(request)
        return None

    def _answer_in_session(self, request: Request[Any]) -> object:
        match self._session:
            case ReferenceSession() as reference:
                return self._answer_as_reference(reference, request)
            case CallSession() as call:
                return self._answer_for_call(call, request)
            case WorkloadSession() as workload:
                return self._answer_for_workload(workload, request)
        raise TypeError(f"{request} needs a session")

    def _answer_as_reference(self, reference: ReferenceSession, request: Request[Any]) -> object:
        match request:
            case messages.MakeInputs():
                with self._verified_imports(audit=True):
                    return reference.make_inputs()
            case messages.Evaluate(max_result_bytes, to_check):
                with self._verified_imports(audit=True):
                    return reference.evaluate(max_result_bytes, to_check)
            case messages.MakePoint(number):
                return reference.make_point(number)
            case messages.Judge():
                return reference.judge(request)
        raise TypeError(f"{request} is not for a reference")

    def _answer_for_call(self, call: CallSession, request: Request[Any]) -> object:
        match request:
            case messages.MakeFirstCall(max_call_s):
                with self._verified_imports():
                    return call.make_first_call(max_call_s)
            case messages.ListPatches():
                return call.patches()
            case messages.AddFunction(variant):
                call.add_function(variant)
            case messages.WarmUp(timed, seconds):
                return call.warm_up(timed, seconds)
            case messages.AlternateIfNeeded(timed, repeat_s):
                return call.alternate_if_needed(timed, repeat_s)
            case messages.TakeSample(timed, call_s, turn_s):
                return call.take_sample(timed, call_s, turn_s)
            case messages.MeasureMemory(calls):
                return call.measure_memory(calls)
            case messages.ReadProgram():
                return call.read_program()
            case messages.TakeProfile(max_seconds):
                return call.take_profile(max_seconds)
            case _:
                return self._answer_for_check(call.examiners, request)
        return None

    def _answer_for_workload(self, workload: WorkloadSession, request: Request[Any]) -> object:
        match request:
            case messages.RunJob():
                return workload.run_job()
            case messages.GetJobOutputs():
                return workload.outputs()
            case messages.SaveLastCall(folder):
                workload.save_last_call(folder)
            case messages.WatchJobLoops():
                return workload.watch_loops()
            case messages.MeasureJobMemory():
                return workload.measure_memory()
            case _:
                return self._answer_for_check(workload.examiners, request)
        return None

    def _answer_for_check(
        self, examiners: dict[messages.Timed, Examiner], request: Request[Any]
    ) -> object:
        match request:
            case messages.CallAt(timed, point, judged):
                return examiners[timed].call_at(point, judged)
            case messages.FindSuspects(not_finite):
                return examiners["cell"].suspects(not_finite)
        raise TypeError(f"{request} is not for this cell")

    def _answer_gradbench(
        self, request: gradbench.DefineModule | gradbench.EvaluateFunction
    ) -> object:
        from gradmark.worker.gradbench import evaluation  # it imports all of GradBench's problems

        if isinstance(request, gradbench.EvaluateFunction):
            return evaluation.evaluate(
                self._adapter, request.module, request.function, request.input_json
            )
        evaluation.define(self._adapter, request.module)
        return None

    @contextmanager
    def _verified_imports(self, audit: bool = False) -> Iterator[None]:
        with (
            self._imports.verified(audit) if self._imports else nullcontext(),
            self._unsent.watching() if audit and self._unsent else nullcontext(),
        ):
            yield

    @property
    def _started_framework(self) -> Framework:
        assert self._framework
        return self._framework

    @property
    def _adapter(self) -> Adapter:
        return self._started_framework.adapter
