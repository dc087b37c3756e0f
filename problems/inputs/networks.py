"""A model among the inputs that is an object with state, and not a plain tree of arrays."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

Named = dict[str, Any]  # arrays, by their names within the model
Assemble = Callable[[Named], Any]


@dataclass(frozen=True)
class Network(ABC):
    """Under the input's own name stand its trainable parameters. A tied one stands once.

    Its frozen parameters, and whatever a call may change, stand under `state_name`.
    """

    framework: ClassVar[str]
    replaces_arrays: ClassVar[bool] = False  # a call updates its state with new arrays

    state_name: str

    @staticmethod
    @abstractmethod
    def is_one(value: Any) -> bool: ...

    @staticmethod
    @abstractmethod
    def arrays_of(module: Any) -> tuple[Named, Named]:
        """The trainable parameters, and the rest."""

    @staticmethod
    @abstractmethod
    def settings_of(module: Any) -> Any:
        """To compare with `==`: what decides a call besides the arrays, such as training mode."""

    @abstractmethod
    def set_state(self, module: Any, state: Named) -> None:
        """Replace those of the module's arrays that `state` names."""

    @classmethod
    @abstractmethod
    def of(cls, name: str, module: Any) -> Self: ...

    @abstractmethod
    def assembler(self) -> Assemble:
        """A function that makes the model of all its arrays."""

    def trainable(self, parameters: Named, state: Named) -> Any:
        """A model of its own, which its library's optimisers can update."""
        return self.assembler()(parameters | state)

    def as_gradient(self, gradient: Named, state: Named) -> Any:
        """In the form that those optimisers take."""
        return gradient

    def by_name(self, gradient: Any) -> Any:
        """Of a gradient in the form that the model's own library gives."""
        return gradient
