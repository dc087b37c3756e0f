"""What `torch.compile` made of the calls so far."""

from collections import Counter
from typing import Any, final

import torch

from gradmark.backends.errors import UnsupportedError
from gradmark.backends.parts.report import Report
from gradmark.backends.settings import Settings
from gradmark.backends.torch import dynamo
from gradmark.backends.torch.user_code import TorchUserCode
from gradmark.diagnostics import Diagnostic
from gradmark.problems.definition import Function


@final
class TorchReport(Report):
    def __init__(self, settings: Settings, user_code: TorchUserCode) -> None:
        self._settings, self._user_code = settings, user_code
        self._compiled_in_warm_up = self._eager_calls = 0

    def compilations(self) -> int:
        return _counter("stats")["unique_graphs"]

    def end_warm_up(self) -> None:
        self._compiled_in_warm_up = self.compilations()

    def counting_eager_calls(self, f: Function) -> Function:
        """For a function that is to be compiled, and may fall back."""

        def counted(*arguments: Any) -> Any:
            if not torch.compiler.is_compiling():
                self._eager_calls += 1
            return f(*arguments)

        return counted

    def compile_seconds(self) -> float:
        utilities = dynamo.utilities()
        return float(utilities.calculate_time_spent()["total_wall_time"]) if utilities else 0.0

    def remarks(self) -> list[Diagnostic]:
        if not self._settings.backend.compiled:
            return [Diagnostic("float32-made-float64")] if self._user_code.has_widened else []
        causes = [cause.partition("\n")[0] for cause in _counter("graph_break")]
        if self.compilations() == self._compiled_in_warm_up:
            if causes:
                raise UnsupportedError(Diagnostic("only-graph-breaks", causes=causes))
            raise UnsupportedError(Diagnostic("no-graph"))
        notes = [Diagnostic("graph-break", cause=cause) for cause in causes]
        if self._eager_calls:
            notes.append(self._fell_back())
        return notes

    def _fell_back(self) -> Diagnostic:
        calls, limit = self._eager_calls, torch._dynamo.config.recompile_limit
        if self._settings.dynamic:
            return Diagnostic("fell-back-though-dynamic", calls=calls, limit=limit)
        return Diagnostic("fell-back-to-eager", calls=calls, limit=limit)

    def patches(self, is_native: bool) -> dict[str, Diagnostic]:
        if not self._settings.patched:
            return {}
        from gradmark.backends.torch.inductor_patches import used

        return {name: Diagnostic("inductor-patch", patch=name) for name in sorted(used)}


def _counter(name: str) -> Counter[str]:
    utilities = dynamo.utilities()
    counter: Counter[str] = utilities.counters[name] if utilities else Counter()
    return counter
