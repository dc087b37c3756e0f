"""What `bench gradbench` asks a worker. The driver imports this, so it needs no NumPy."""

from dataclasses import dataclass

from gradmark.diagnostics import Diagnostic
from gradmark.protocol import Request


@dataclass(frozen=True)
class ModuleOutput:
    json: str
    warm_up_ns: int | None
    runs_ns: list[int]
    notes: list[Diagnostic]


@dataclass(frozen=True)
class DefineModule(Request[None]):
    module: str
    stage = Diagnostic("stage-trial")


@dataclass(frozen=True)
class EvaluateFunction(Request[ModuleOutput]):
    module: str
    function: str
    input_json: bytes
