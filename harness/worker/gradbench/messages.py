"""What `bench gradbench` asks a worker. The driver imports this, so the work is imported late."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from gradmark.protocol import Request

if TYPE_CHECKING:
    from gradmark.worker.server import Worker


@dataclass(frozen=True)
class ModuleOutput:
    json: str
    warm_up_ns: int | None
    runs_ns: list[int]
    notes: list[str]


@dataclass(frozen=True)
class DefineModule(Request[None]):
    module: str
    stage = "a trial on a tiny input"

    def answer(self, worker: "Worker") -> None:
        from gradmark.worker.gradbench.evaluation import define

        assert worker.framework
        define(worker.framework.adapter, self.module)


@dataclass(frozen=True)
class EvaluateFunction(Request[ModuleOutput]):
    module: str
    function: str
    input_json: bytes

    def answer(self, worker: "Worker") -> ModuleOutput:
        from gradmark.worker.gradbench.evaluation import evaluate

        assert worker.framework
        return evaluate(worker.framework.adapter, self.module, self.function, self.input_json)
