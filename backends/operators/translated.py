"""A JAX or PyTorch function on another framework's backend, by way of its translation."""

from dataclasses import dataclass, replace
from typing import Any, final

from gradmark.backends.adapter import Adapter, load_adapter
from gradmark.backends.catalogue import references_for
from gradmark.backends.errors import UnsupportedError
from gradmark.backends.operators.arguments import Signature
from gradmark.backends.operators.outputs import Split
from gradmark.backends.settings import Settings
from gradmark.backends.translation.translating import Translation, translate
from gradmark.backends.types import Arrays
from gradmark.diagnostics import Diagnostic
from gradmark.problems.definition import Implementation, Inputs
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.values import InputValues, is_array
from gradmark.problems.operators import Operator


@final
class Translator:
    """It holds the function's own framework. A cell has one function, so that is traced once."""

    def __init__(self, settings: Settings) -> None:
        assert settings.translated_from
        self.framework, self._dtype = settings.translated_from, settings.dtype
        [eager] = references_for(self.framework)
        self.adapter = load_adapter(
            Settings(eager, settings.dtype, settings.threads, using=self.framework)
        )
        self.translation: Translation | None = None

    def translate(self, original: Implementation, point: InputValues) -> "Translated":
        signature = Signature(self.adapter, original, point)
        if self.translation is None:
            self.translation = self._traced(signature, point.cast(self._dtype))
        return Translated(
            original.name,
            original.function,
            "variant",
            is_portable=True,
            original=original,
            original_signature=signature,
            translation=self.translation,
        )

    def _traced(self, signature: Signature, point: InputValues) -> Translation:
        """Its first output is the value. The aux follows, so that it is computed here too."""
        if point.has_half_floats:
            raise UnsupportedError(Diagnostic("half-not-translated"))
        leaves, variables = signature.arrays(point.inputs), len(point.variables)
        objective = signature.objective_with_aux()
        for at in signature.positions_of(point.batch):  # it is called on one example at a time
            leaves[variables + at] = leaves[variables + at][:1]

        def outputs(*traced: Any) -> list[Any]:
            rest = iter(traced)
            arguments = signature.from_arrays(
                [next(rest) if is_array(leaf) else leaf for leaf in leaves]  # a key is no array
            )
            value, aux = objective(arguments.variables, arguments.constants)
            return [value, *(leaf for leaf in trees.leaves(aux) if hasattr(leaf, "dtype"))]

        arrays = [*filter(is_array, leaves)]
        return translate(outputs, arrays, variables, self._dtype, self.framework)


@dataclass(frozen=True, kw_only=True)
class Translated(Implementation):
    """Its `function` only says which inputs it takes, and where it is written."""

    original: Implementation
    original_signature: Signature
    translation: Translation


@final
class TranslatedSignature(Signature):
    """The same arrays as the original's, in the same order, but with no model built from them."""

    def __init__(
        self, adapter: Adapter, translated: Translated, point: InputValues, operator: Operator
    ) -> None:
        order = translated.translation.highest_order
        if order is not None and operator.order > order:
            raise UnsupportedError(Diagnostic("translated-to-lower-order"))
        super().__init__(adapter, translated.original, point, operator.seed)
        self.original = translated.original_signature
        self._slots = [replace(slot, is_tracked=False) for slot in self._slots]
        self._networks = {}
        program = translated.translation.on(adapter)

        def function(arrays: Arrays) -> Any:
            value, *aux = program(*arrays)
            return Split(value, aux) if aux else value

        self.function = function

    def inputs(self, variables: Arrays, constants: Arrays) -> Inputs:
        return {"arrays": (*variables, *constants)}
