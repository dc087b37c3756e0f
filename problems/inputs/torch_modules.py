"""A `torch.nn.Module`, taken apart into its structure and its numbers."""

import io
import pickle
import sys
from dataclasses import dataclass
from typing import Any, Self, final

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
    try:
        from cloudpickle import Pickler as Base  # a module may hold a lambda
    except ImportError:  # another interpreter need not have it
        from pickle import Pickler as Base
    torch, numbers = sys.modules["torch"], {id(held): at for at, held in enumerate(left_out)}
    parametrize = torch.nn.utils.parametrize

    class Pickler(Base):  # type: ignore[misc]
        def persistent_id(self, value: Any) -> int | None:
            return numbers.get(id(value))

        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, torch.Tensor) and not value.is_leaf:  # as weight_norm leaves one
                return torch.Tensor.detach, (value.detach(),)
            if is_module(value) and parametrize.is_parametrized(value):  # it refuses pickling
                plain = parametrize.type_before_parametrizations(value)
                return _parametrized, (plain, [*value.parametrizations]), vars(value)
            return getattr(super(), "reducer_override", lambda _: NotImplemented)(value)

    Pickler(file := io.BytesIO(), protocol=5).dump(module)
    return file.getvalue()


def _parametrized(plain: type, tensor_names: list[str]) -> Any:
    """An empty module, of the class that `register_parametrization` would have given it."""
    from torch.nn.utils import parametrize

    module: Any = object.__new__(plain)
    parametrize._inject_new_class(module)
    for name in tensor_names:
        parametrize._inject_property(module, name)
    return module
