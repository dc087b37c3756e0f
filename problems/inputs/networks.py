"""A `torch.nn.Module` among the inputs, taken apart into its structure and its numbers."""

import io
import pickle
import sys
from dataclasses import dataclass
from typing import Any

from gradmark.problems.errors import ProblemError

Slot = tuple[dict[str, Any], str, str]  # where a tensor is held: a dict, the key, and its name


@dataclass(frozen=True)
class Network:
    """Under the input's own name stand its trainable parameters, by name.

    Its frozen parameters and its buffers, which a call may change, stand under `state_name`.
    """

    state_name: str
    structure: bytes  # the module, pickled without its dicts of parameters and buffers
    names: list[dict[str, str | None]]  # for each of those dicts, its tensors' names by key

    def build(self) -> tuple[Any, list[Slot]]:
        """A new module, and the slots that must be filled before it is called."""
        dicts = [dict.fromkeys(names) for names in self.names]

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, number: int) -> Any:
                return dicts[number]

        module = Unpickler(io.BytesIO(self.structure)).load()
        pairs = zip(dicts, self.names, strict=True)
        return module, [
            (held, k, name) for held, names in pairs for k, name in names.items() if name
        ]


def is_network(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)


def tensors_of(module: Any) -> dict[str, Any]:
    return {**dict(module.named_parameters()), **dict(module.named_buffers())}


def take_apart(name: str, module: Any) -> tuple[Network, dict[str, Any]]:
    """The network, and the two inputs that hold its numbers."""
    tensors = tensors_of(module)
    trainable = {key: tensor for key, tensor in tensors.items() if tensor.requires_grad}
    state = {key: tensor for key, tensor in tensors.items() if key not in trainable}
    by_id = {id(tensor): key for key, tensor in tensors.items()}
    dicts = [held for part in module.modules() for held in (part._parameters, part._buffers)]
    names = [{key: by_id.get(id(tensor)) for key, tensor in held.items()} for held in dicts]
    try:
        network = Network(f"{name}.state", _pickled(module, dicts), names)
    except (pickle.PicklingError, TypeError) as error:
        raise ProblemError(
            f"{name} cannot be sent to a worker ({error}): leave that part out"
        ) from error
    return network, {name: trainable, network.state_name: state}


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
            if is_network(value) and parametrize.is_parametrized(value):  # it refuses pickling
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
