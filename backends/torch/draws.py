"""PyTorch's random draws: whether a function makes any, and how they are held for its check."""

from collections.abc import Hashable
from typing import Any, final

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from gradmark.backends.parts.draws import Draws
from gradmark.backends.types import Call
from gradmark.problems.inputs import trees

_SAMPLERS = """
    rand randn rand_like randn_like normal uniform exponential cauchy log_normal geometric bernoulli
    native_dropout poisson multinomial binomial _standard_gamma _sample_dirichlet
""".split()
_KEEPING_STRIDES = ("rand_like", "randn_like", "native_dropout")  # compiled code relies on that
_MOVING_WITH_PARAMETERS = ("normal", "_standard_gamma", "_sample_dirichlet")
FINGERPRINT = 256  # entries; so many tell two masks apart even if few are dropped


@final
class TorchDraws(Draws):
    are_replaced_by_compiler = True

    def __init__(self, holding: "Holding") -> None:
        self._holding = holding

    def are_made_in(self, call: Call) -> bool:
        with _Noticing() as seen:
            call()
        return bool(seen.has_drawn)

    def holding(self) -> "Holding":
        return self._holding

    def restart(self, seed: int = 0) -> None:
        super().restart(seed)
        self._holding.restart()

    def since_restart(self) -> Hashable:
        state = torch.get_rng_state().numpy().tobytes()
        return super().since_restart(), state, frozenset(self._holding.drawn)

    def in_compiled_code(self) -> Draws | None:
        return TorchDraws(_HoldingInCompiledCode()) if torch.__version__ >= "2.8" else None


class _Noticing(TorchFunctionMode):
    """After each operation, since a function may put the generator back as it was."""

    def __init__(self) -> None:
        super().__init__()
        self.has_drawn = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        before, result = torch.get_rng_state(), func(*args, **(kwargs or {}))
        self.has_drawn |= (kwargs or {}).get("generator") is not None
        self.has_drawn |= not torch.equal(before, torch.get_rng_state())
        return result


class Holding(TorchDispatchMode):
    """Draws in float64, in C order and on the CPU, and then converts, so that all dtypes agree."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.own_generators: dict[int, Any] = {}  # each is seeded when it is first met
        self.drawn: set[Hashable] = set()  # a fingerprint of each draw

    def restart(self) -> None:
        self.own_generators.clear()
        self.drawn.clear()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.__name__.partition(".")[0], dict(kwargs or {})
        generator = kwargs.get("generator")
        if generator and generator._cdata not in self.own_generators:
            self.own_generators[generator._cdata] = generator.manual_seed(0)
        if name.removesuffix("_") not in _SAMPLERS or "out" in kwargs:
            return func(*args, **kwargs)
        like = next((each for each in args if isinstance(each, torch.Tensor)), None)
        dtype = kwargs.get("dtype") or (torch.get_default_dtype() if like is None else like.dtype)
        device = kwargs.get("device") or ("cpu" if like is None else like.device)
        if not dtype.is_floating_point:
            return func(*args, **kwargs)
        if any(each.name == "dtype" for each in func._schema.arguments):
            kwargs |= {"dtype": torch.float64, "device": torch.device("cpu")}
        drawn = func(*map(_in_float64, args), **kwargs)
        self.drawn.add(_fingerprint(name, drawn))
        if name in ("rand", "rand_like"):  # rounding must not reach 1
            drawn.clamp_(max=1 - torch.finfo(dtype).eps / 2)
        if name.endswith("_"):
            return args[0].copy_(drawn)

        def converted(it: Any) -> Any:
            it = it.to(device, dtype if it.is_floating_point() else it.dtype)
            if like is None or name not in _KEEPING_STRIDES:
                return it
            layout = kwargs.get("memory_format") or torch.preserve_format
            kept = torch.empty_like(like, dtype=it.dtype, device=device, memory_format=layout)
            return kept.copy_(it)

        return trees.map_leaves(converted, drawn)


class _HoldingInCompiledCode(Holding):
    """Under any other mode, `torch.compile` runs its function uncompiled."""

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True


def _fingerprint(name: str, drawn: Any) -> Hashable:
    numbers = (drawn[-1] if name == "native_dropout" else drawn).detach().flatten()
    name = name.removesuffix("_")
    if name in _MOVING_WITH_PARAMETERS:  # which a compiler rounds
        return name, len(numbers), torch.get_rng_state().numpy().tobytes()
    return len(numbers), *numbers[:FINGERPRINT].tolist()


def _in_float64(value: Any) -> Any:
    if isinstance(value, torch.Tensor) and value.is_floating_point():
        return value.to("cpu", torch.float64).contiguous()
    return value
