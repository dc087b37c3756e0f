"""Pickling for the objects of JAX and PyTorch that cloudpickle refuses, or gets only in part."""

import copyreg
import dataclasses
import importlib
import io
import marshal
import pickle
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any


def dumps(value: Any, persistent_id: Callable[[Any], Any] | None = None, **options: Any) -> bytes:
    try:
        from cloudpickle import Pickler as Base  # for lambdas, and for what a script defines
    except ImportError:  # another interpreter need not have it
        Base = pickle.Pickler

    class Pickler(Base):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if isinstance(
                value, CodeType
            ):  # cloudpickle would drop its file, and so the user's lines
                return marshal.loads, (marshal.dumps(value),)
            if reduced := _of_torch(value) or _of_jax(value):
                return reduced
            usual = getattr(super(), "reducer_override", lambda _: NotImplemented)(value)
            return (
                _as_pytree(value, usual)
                if isinstance(value, type) and usual is not NotImplemented
                else usual
            )

    if persistent_id:
        Pickler.persistent_id = staticmethod(persistent_id)
    Pickler(file := io.BytesIO(), protocol=5, **options).dump(value)
    return file.getvalue()


def _whole(value: Any, state: dict[str, Any]) -> Any:
    return copyreg._reconstructor, (type(value), object, None), state  # type: ignore[attr-defined]


def _of_jax(value: Any) -> Any:
    is_ruled = isinstance(value, getattr(sys.modules.get("jax"), "custom_vjp", ()))
    return _whole(value, vars(value)) if is_ruled else None


def _of_torch(value: Any) -> Any:
    if not (torch := sys.modules.get("torch")):
        return None
    if isinstance(value, torch.Tensor) and not value.is_leaf:  # as weight_norm leaves one
        return torch.Tensor.detach, (value.detach(),)
    if isinstance(value, torch.optim.Optimizer):  # its own way drops what LBFGS needs
        return _whole(value, {name: it for name, it in vars(value).items() if not callable(it)})
    parametrize = torch.nn.utils.parametrize
    if isinstance(value, torch.nn.Module) and parametrize.is_parametrized(value):
        plain = parametrize.type_before_parametrizations(value)
        return _parametrized, (plain, [*value.parametrizations]), vars(value)
    return None


def _parametrized(plain: type, tensor_names: list[str]) -> Any:
    """An empty module, of the class that `register_parametrization` would have given it."""
    parametrize = importlib.import_module("torch.nn.utils.parametrize")
    module: Any = object.__new__(plain)
    parametrize._inject_new_class(module)
    for name in tensor_names:
        parametrize._inject_property(module, name)
    return module


def _registry() -> Any:
    return getattr(sys.modules.get("jax._src.tree_util"), "_registry", {})


def _as_pytree(kind: type, reduced: Any) -> Any:
    """cloudpickle sends a script's class empty, and fills it in afterwards.

    Equinox and Flax register a class as they make it, so it must have its fields by then. A class
    that a decorator registered is registered again.
    """
    if kind not in _registry() or len(reduced) < 6:
        return reduced
    make, arguments, state, _, _, set_state = reduced
    own = vars(kind).get("__annotations__", {})
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    metadata = {each.name: dict(each.metadata) for each in fields if each.name in own}
    entry = _registry()[kind]
    filling = set_state, state, entry.to_iter, entry.from_iter
    return _with_fields, (make, arguments, metadata), filling, None, None, _filled


def _with_fields(make: Callable[..., type], arguments: Any, metadata: dict[str, Any]) -> type:
    metaclass, name, bases, members, *rest = arguments
    if any(map(dataclasses.is_dataclass, bases)):
        members = members | {"__annotations__": dict.fromkeys(metadata, Any)}
        members |= {
            key: dataclasses.field(metadata=it, kw_only=True) for key, it in metadata.items()
        }
    return make(metaclass, name, bases, members, *rest)


def _filled(kind: type, filling: Any) -> None:
    set_state, state, flatten, unflatten = filling
    set_state(kind, state)
    if kind not in _registry():
        importlib.import_module("jax.tree_util").register_pytree_node(kind, flatten, unflatten)
