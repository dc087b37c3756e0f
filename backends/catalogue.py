"""Every backend's name and traits. Reading the catalogue imports no framework."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Mode = Literal["reverse", "forward", "rule"]


@dataclass(frozen=True)
class Family:
    """A framework. `name` is what is imported, and what `using=` calls it."""

    name: str
    adapter: str  # "module:class"
    install: str
    has_xp: bool = True


@dataclass(frozen=True)
class Backend:
    name: str
    family: Family
    mode: Mode
    summary: str
    compiled: bool = False
    slow_start: bool = False  # started first, so that the others start meanwhile
    environment: Mapping[str, str] = field(default_factory=dict)  # defaults for its workers
    # Folders that outlive a run, by the environment variable that names each.
    lasting_folders: Mapping[str, str] = field(default_factory=dict)


JAX = Family(
    "jax", "gradmark.backends.jax.adapter:JaxAdapter", "pip install jax, or the extra gradmark[jax]"
)
TORCH = Family(
    "torch",
    "gradmark.backends.torch.adapter:TorchAdapter",
    "pip install torch, or the extra gradmark[torch]",
)
AUTOGRAD = Family(
    "autograd", "gradmark.backends.autograd.adapter:AutogradAdapter", "pip install autograd"
)
NUMPY = Family("numpy", "gradmark.backends.numpy.adapter:NumpyAdapter", "pip install numpy")
NUMBA = Family(
    "numba", "gradmark.backends.numpy.adapter:NumbaAdapter", "pip install numba", has_xp=False
)

_BUILT_IN = (
    Backend("jax-reverse", JAX, "reverse", "jit(value_and_grad(f))", compiled=True),
    Backend("jax-eager", JAX, "reverse", "value_and_grad(f), not jitted"),
    Backend("torch-reverse", TORCH, "reverse", "torch.autograd.grad, eager"),
    Backend(
        "torch-compile",
        TORCH,
        "reverse",
        "torch.autograd.grad of torch.compile(f)",
        compiled=True,
        slow_start=True,
        # Trust the CPU's flags: proving each by a trial build takes 8 s in every process.
        environment={"TORCHINDUCTOR_VEC_ISA_OK": "1"},
        # Inductor keeps its precompiled headers there, whatever its cache folder is.
        lasting_folders={"TMPDIR": "inductor-headers"},
    ),
    Backend("autograd-reverse", AUTOGRAD, "reverse", "autograd.value_and_grad(f)"),
    Backend("jax-forward", JAX, "forward", "jit(vmap(jvp)), in chunks", compiled=True),
    Backend("torch-forward", TORCH, "forward", "torch.func.vmap(jvp), in chunks"),
    Backend("autograd-forward", AUTOGRAD, "forward", "autograd.make_jvp, once an entry"),
    Backend("numba-rule", NUMBA, "rule", 'rules with using="numba"'),
    Backend("numpy-rule", NUMPY, "rule", 'xp rules on NumPy, and rules with using="numpy"'),
    Backend("jax-rule", JAX, "rule", "xp rules under jit", compiled=True),
    Backend("torch-rule", TORCH, "rule", "xp rules on PyTorch, eager"),
)

BACKENDS = {backend.name: backend for backend in _BUILT_IN}
REFERENCE = BACKENDS["numpy-rule"]
