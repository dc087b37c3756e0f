"""A `torch.nn.Module`, taken apart into its structure and its numbers."""

import io
import pickle
import sys
from dataclasses import dataclass
from typing import Any, Self, final

from gradmark.problems import reducers
from gradmark.problems.inputs.networks import Assemble, Named, Network


@final
@dataclass(frozen=True)
class TorchModule(Network):
    framework = "torch"

    structure: bytes  # the module, pickled without its dicts of parameters and buffers
    names: list[dict[str, str | None]]  # for each of those dicts, its tensors' names by key

    @staticmethod
    def is_one(value: Any) -> bool:
        return is_module(value) and bool(tensors_of(value))

    @staticmethod
    def arrays_of(module: Any) -> tuple[Named, Named]:
        tensors = tensors_of(module)
        trainable = {key: tensor for key, tensor in tensors.items() if tensor.requires_grad}
        return trainable, {key: tensor for key, tensor in tensors.items() if key not in trainable}

    @staticmethod
    def settings_of(module: Any) -> Any:
        plain = bool | int | float | str | None
        attributes = [
            (path, type(part), key, value)
            for path, part in module.named_modules()
            for key, value in vars(part).items()
            if isinstance(value, plain) and value == value  # a NaN would differ every time
        ]
        return attributes, [(key, it.requires_grad) for key, it in tensors_of(module).items()]

    def set_state(self, module: Any, state: Named) -> None:
        for name, tensor in state.items():
            path, _, key = name.rpartition(".")
            setattr(module.get_submodule(path), key, tensor.detach())

    @classmethod
    def of(cls, name: str, module: Any) -> Self:
        by_id = {id(tensor): key for key, tensor in tensors_of(module).items()}
        dicts = tensor_dicts(module)
        names = [{key: by_id.get(id(tensor)) for key, tensor in held.items()} for held in dicts]
        return cls(f"{name}.state", _pickled(module, dicts), names)

    def assembler(self) -> Assemble:
        """It fills one module again and again, so that a compiler sees the same object."""
        dicts = [dict.fromkeys(names) for names in self.names]

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, number: int) -> Any:
                return dicts[number]

        module = Unpickler(io.BytesIO(self.structure)).load()
        pairs = zip(dicts, self.names, strict=True)
        slots = [(held, key, name) for held, names in pairs for key, name in names.items() if name]

        def assemble(tensors: Named) -> Any:
            for held, key, name in slots:
                held[key] = tensors[name]
            return module

        return assemble

    def trainable(self, parameters: Named, state: Named) -> Any:
        parameter = sys.modules["torch"].nn.Parameter
        return super().trainable({name: parameter(it) for name, it in parameters.items()}, state)


def is_module(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)


def tensors_of(module: Any) -> Named:
    return {**dict(module.named_parameters()), **dict(module.named_buffers())}


def tensor_dicts(module: Any) -> list[Named]:
    """The dicts in which a module and its parts hold their tensors."""
    return [held for part in module.modules() for held in (part._parameters, part._buffers)]


def _pickled(module: Any, left_out: list[dict[str, Any]]) -> bytes:
    numbers = {id(held): at for at, held in enumerate(left_out)}
    return reducers.dumps(module, persistent_id=lambda value: numbers.get(id(value)))
