"""Every backend's name and traits. Reading the catalogue imports no framework."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from gradmark.backends import casadi, enzyme, pytensor, tensorflow
from gradmark.backends.traits import Backend, Family, Threads
from gradmark.problems.definition import DEVICES
from gradmark.problems.dtypes import DTYPES

WARM_UP_BUILDS = "GRADMARK_WARM_UP_BUILDS"


def _family(name: str, adapter: str, install: str, **traits: Any) -> Family:
    module = f"gradmark.backends.{name}.adapter"
    return Family(name, f"{module}:{adapter}", install, preload=(module,), **traits)


JAX = _family(
    "jax",
    "JaxAdapter",
    "pip install jax, or the extra gradmark[jax]",
    devices=DEVICES,
    dtypes=DTYPES,
    inspector="gradmark.backends.jax.inspection:JaxInspector",
    spelling="gradmark.backends.jax.spelling:JaxSpelling",
    can_accelerate=True,
    has_checkpoint_policies=True,
    can_batch=True,
    threads=Threads(("PJRT_NPROC", "NPROC")),
)
TORCH = _family(
    "torch",
    "TorchAdapter",
    "pip install torch, or the extra gradmark[torch]",
    devices=DEVICES,
    dtypes=DTYPES,
    can_autocast=True,
    inspector="gradmark.backends.torch.inspection:TorchInspector",
    spelling="gradmark.backends.torch.spelling:TorchSpelling",
    can_accelerate=True,
    can_batch=True,
    threads=Threads(
        ("MKL_NUM_THREADS", "OMP_NUM_THREADS"), "torch:get_num_threads", skips_hyperthreads=True
    ),
)
AUTOGRAD = _family(
    "autograd",
    "AutogradAdapter",
    "pip install autograd",
    inspector="gradmark.backends.autograd.inspection:AutogradInspector",
    spelling="gradmark.backends.autograd.spelling:AutogradSpelling",
)
NUMPY = _family("numpy", "NumpyAdapter", "pip install numpy")
NUMBA = _family("numba", "NumbaAdapter", "pip install numba", has_xp=False, devices=DEVICES)
_FUSED = "gradmark.backends.fused.adapter"
FUSED = Family(
    "numba",
    f"{_FUSED}:FusedAdapter",
    NUMBA.install,
    preload=NUMBA.preload,
    spelling="gradmark.backends.fused.spelling:FusedSpelling",
    inspector="gradmark.backends.fused.inspection:FusedInspector",
    threads=Threads(("NUMBA_NUM_THREADS",)),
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
        can_be_dynamic=True,
        has_patches=True,
        slow_start=True,
        # Trust the CPU's flags: proving each by a trial build takes 8 s in every process.
        environment={"TORCHINDUCTOR_VEC_ISA_OK": "1"},
        # Inductor keeps its precompiled headers under TMPDIR, whatever its cache folder is.
        lasting_folders={"TMPDIR": "inductor-headers", WARM_UP_BUILDS: "inductor-warm-up"},
        preload=("torch._inductor.compile_fx",),
    ),
    Backend(
        "autograd-reverse", AUTOGRAD, "reverse", "autograd.value_and_grad(f)", has_patches=True
    ),
    Backend(
        "numba-fused",
        FUSED,
        "reverse",
        "a kernel that gradmark generates from f",
        compiled=True,
        preload=(_FUSED,),
        operators=("value", "gradient", "jvp", "vjp", "jacobian", "hvp", "hessian"),
        reads=("jax", "torch"),
    ),
    *pytensor.BACKENDS,
    *enzyme.BACKENDS,
    *casadi.BACKENDS,
    *tensorflow.BACKENDS,
    Backend("jax-forward", JAX, "forward", "jit(vmap(jvp)), in chunks", compiled=True),
    Backend(
        "torch-forward",
        TORCH,
        "forward",
        "torch.func.vmap(jvp), in chunks",
        preload=("torch._dynamo",),
    ),
    Backend(
        "autograd-forward",
        AUTOGRAD,
        "forward",
        "autograd.make_jvp, once an entry",
        has_patches=True,
    ),
    Backend("numba-rule", NUMBA, "rule", 'rules with using="numba"', has_patches=True),
    Backend("numpy-rule", NUMPY, "rule", 'xp rules on NumPy, and rules with using="numpy"'),
    Backend("jax-rule", JAX, "rule", "xp rules under jit", compiled=True),
    Backend("torch-rule", TORCH, "rule", "xp rules on PyTorch, eager"),
)

# By device, the backends that may measure the machine's limits: the first that starts does.
ROOFLINE_BACKENDS = {"cpu": ["numpy-rule"], "cuda": ["torch-rule", "jax-eager"]}

# The frameworks whose code can be carried over to any `xp`, and their names in a sentence.
TRANSLATED = {"jax": "JAX", "torch": "PyTorch"}

# For `bench derive`: what writes a rule; and by target, what runs it and what it is ranked against.
GENERATOR = "numba-fused"
DERIVE_TARGETS = {
    "numpy": ("numba-rule", ["jax-reverse", "torch-reverse", "torch-compile", "autograd-reverse"]),
    "torch": ("torch-reverse", ["torch-reverse", "torch-compile"]),
    "jax": ("jax-reverse", ["jax-reverse"]),
}

ENTRY_POINTS = "gradmark.backends"


class _Catalogue(Mapping[str, Backend]):
    """The built-in backends, then the plug-ins', which are looked for only when needed."""

    def __init__(self) -> None:
        self._built_in = {backend.name: backend for backend in _BUILT_IN}

    def __getitem__(self, name: str) -> Backend:
        return self._built_in.get(name) or self._all[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)

    @cached_property
    def _all(self) -> dict[str, Backend]:
        from importlib.metadata import entry_points

        found = dict(self._built_in)
        for entry in entry_points(group=ENTRY_POINTS):
            try:
                found |= _checked(entry.load(), found)
            except Exception as error:  # noqa: BLE001 - one broken plug-in must not stop the others
                print(f"warning: the plug-in {entry.value} is left out: {error!r}", file=sys.stderr)
        return found


def _checked(offered: Sequence[Backend], taken: Mapping[str, Backend]) -> dict[str, Backend]:
    for backend in offered:
        if not isinstance(backend, Backend) or backend.name in taken:
            raise ValueError("it must be a list of gradmark.Backend, each with a name of its own")
        if backend.family.packages:
            _check_packages(backend.family)
    return {backend.name: backend for backend in offered}


def _check_packages(family: Family) -> None:
    from packaging.requirements import Requirement  # a worker need not have it

    if not isinstance(family.packages, tuple | list):
        raise ValueError(f'packages must be a tuple, such as ("{family.name}>=1.0",)')
    for each in family.packages:
        Requirement(each)


BACKENDS = _Catalogue()


def references_for(using: str | None) -> list[Backend]:
    """What may evaluate a definition for finite differences, the plainest first.

    Eager backends accept the most code. NumPy is the plainest, but cannot run `xp.grad`.
    """
    if using is None:
        plain = ("numpy-rule", "autograd-reverse", "jax-eager", "torch-reverse")
        return [BACKENDS[name] for name in plain]
    own = [backend for backend in BACKENDS.values() if backend.family.name == using]
    return [min(own, key=lambda backend: backend.compiled)]
