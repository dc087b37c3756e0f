"""An object of Flax NNX, such as a module or an optimiser, as its graph and its numbers."""

import sys
from dataclasses import dataclass
from typing import Any, Self, final

from gradmark.problems.inputs.networks import Assemble, Named, Network


@final
@dataclass(frozen=True)
class NnxModule(Network):
    framework = "jax"
    replaces_arrays = True

    graph: Any
    state_structure: Any
    names: list[str]  # of that structure's leaves

    @staticmethod
    def is_one(value: Any) -> bool:
        nnx = sys.modules.get("flax.nnx")
        return nnx is not None and isinstance(value, nnx.Module | nnx.Optimizer | nnx.Rngs)

    @staticmethod
    def arrays_of(module: Any) -> tuple[Named, Named]:
        nnx = sys.modules["flax.nnx"]
        parameters, rest = nnx.state(module, nnx.Param, ...)
        return _named(parameters), _named(rest)

    @staticmethod
    def settings_of(module: Any) -> Any:
        return sys.modules["flax.nnx"].graphdef(module)

    def set_state(self, module: Any, state: Named) -> None:
        nnx = sys.modules["flax.nnx"]
        arrays = _named(nnx.state(module)) | state
        nnx.update(module, self.state_structure.unflatten([arrays[name] for name in self.names]))

    @classmethod
    def of(cls, name: str, module: Any) -> Self:
        graph, state = sys.modules["flax.nnx"].split(module)
        return cls(
            f"{name}.state", graph, sys.modules["jax"].tree.structure(state), [*_named(state)]
        )

    def assembler(self) -> Assemble:
        from flax import nnx

        return lambda arrays: nnx.merge(
            self.graph, self.state_structure.unflatten([arrays[name] for name in self.names])
        )

    def as_gradient(self, gradient: Named, state: Named) -> Any:
        return self.trainable(gradient, state)

    def by_name(self, gradient: Any) -> Any:
        if self.is_one(gradient):
            return self.arrays_of(gradient)[0]
        return gradient if isinstance(gradient, dict) else _named(gradient)


def _named(state: Any) -> Named:
    tools = sys.modules["jax"].tree_util
    return {
        tools.keystr(path, simple=True, separator=".").removesuffix(".value"): leaf
        for path, leaf in tools.tree_flatten_with_path(state)[0]
    }
