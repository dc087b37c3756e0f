"""A cell's problem, loaded into its worker and bound to the timed inputs."""

from collections.abc import Mapping
from typing import Any

from gradmark.backends.operators import make_operation
from gradmark.backends.operators.bound_call import BoundCall
from gradmark.backends.operators.translated import Translator
from gradmark.problems.definition import Implementation
from gradmark.problems.inputs.values import InputValues
from gradmark.problems.loading import load_described
from gradmark.problems.operators import OPERATORS
from gradmark.results.record.cell import Identity
from gradmark.worker import pickle_files
from gradmark.worker.accelerating import AcceleratedFunction
from gradmark.worker.changed_code import ChangedCode
from gradmark.worker.framework import Framework
from gradmark.worker.inputs import inputs_maker
from gradmark.worker.messages import OpenCall, point_path


class LoadedCall:
    def __init__(self, framework: Framework, request: OpenCall) -> None:
        it = request.identity
        self.framework, self.adapter, self.folder = framework, framework.adapter, request.folder
        settings = self.adapter.settings
        self.translator = Translator(settings) if settings.translated_from else None
        # A Numba function with a signature is compiled as its file is imported.
        self.problem, import_s = framework.compile_seconds_of(
            lambda: load_described(request.problem)
        )
        self._make_inputs = inputs_maker(self.problem, it, request.seed)
        self.is_native = settings.native
        self.adapter.parts.user_code.adopt_constants()
        if self.translator:
            self.translator.adapter.parts.user_code.adopt_constants()
        self.code = ChangedCode()
        with framework.uncounted():
            self._change_code(it)

        implementation, accelerated = self.problem.implementation(it.variant), None
        if it.options.get("accelerate"):
            accelerated = AcceleratedFunction(implementation)
            implementation = accelerated.implementation
        compiled = framework.compilations
        self.bound = self._bound(implementation, OPERATORS[it.op].called, it.options)
        # A pullback's forward pass is compiled as it is bound.
        binding_s = self.bound.binding_s if framework.compilations > compiled else 0.0
        self.early_compile_s = import_s + binding_s + self.bound.operation.set_up_s
        if accelerated:
            point = self.timed_point()
            self.early_compile_s += accelerated.prepare(framework, self.bound, point, self.folder)

    def timed_point(self) -> InputValues:
        """Mapped each time, since all the workers of a race are alive at once."""
        point: InputValues = pickle_files.load(point_path(self.folder, 0))
        return point

    def bind(self, variant: str, op: str, options: Mapping[str, Any]) -> BoundCall:
        return self._bound(self.problem.implementation(variant), op, options)

    def _bound(
        self, implementation: Implementation, op: str, options: Mapping[str, Any]
    ) -> BoundCall:
        point = self.timed_point()
        if self.translator:
            implementation = self.translator.translate(implementation, point)
        make_inputs = self._make_inputs if implementation.using else None
        sparsity = self.problem.hooks.get("sparsity")
        operation = make_operation(
            self.adapter, implementation, point, op, options, make_inputs, sparsity
        )
        return BoundCall(operation, point)

    def _change_code(self, it: Identity) -> None:
        op = "step" if OPERATORS[it.op].is_step else "value"
        if option := it.options.get("rewrite"):
            self.code.rewrite(option, self.bind(it.variant, op, {}), self.timed_point())
        if option := it.options.get("checkpoint"):
            self.code.checkpoint(option, self.bind(it.variant, op, {}), self.timed_point())
