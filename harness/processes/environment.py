"""Where a worker runs: its interpreter, its folder and its environment variables."""

import contextlib
import importlib
import json
import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import platformdirs

import gradmark
from gradmark.backends.catalogue import BACKENDS
from gradmark.backends.environments import installed
from gradmark.backends.environments.overlay import Overlay, site_folders_in
from gradmark.backends.traits import Backend, Family
from gradmark.errors import UsageError
from gradmark.problems.pickling import OVERLAY_PATH, PICKLE_FOLDER
from gradmark.processes import machine
from gradmark.protocol import OVERLAID_MODULES
from gradmark.results.record.redaction import GIVEN_NAMES
from gradmark.source_lines import BESIDE_THE_HARNESS
from gradmark.source_tree import SourceTree

# Without these, glibc hands memory back and faults it in again, as the heap's history has it:
# identical processes then differ by up to 2.4×.
STEADY_HEAP = {"MALLOC_TRIM_THRESHOLD_": "1073741824", "MALLOC_MMAP_THRESHOLD_": "33554432"}

THREAD_LIMITS = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"),
    *("NUMBA_NUM_THREADS", "TORCHINDUCTOR_COMPILE_THREADS"),
    *("PJRT_NPROC", "NPROC"),  # JAX heeds these alone
)
COMPILER_CACHES = "NUMBA_CACHE_DIR TORCHINDUCTOR_CACHE_DIR TRITON_CACHE_DIR CUDA_CACHE_PATH".split()


@dataclass(frozen=True, eq=False)
class WorkerEnvironment:
    python: str = sys.executable
    folder: Path = field(default_factory=Path.cwd)
    env: Mapping[str, str] = field(default_factory=dict)  # an empty value unsets its variable
    tree: SourceTree | None = None  # in a gate, the only tree whose code it may import
    import_paths: Sequence[str] = ()
    unsent: Sequence[str] = ()  # on a cluster's host, the files that it must not go on without

    def variables(
        self,
        scratch: Path,
        backend: Backend | None = None,
        threads: int = 1,
        device: str = "cpu",
        overlay: Overlay | None = None,
    ) -> dict[str, str]:
        """The backend's defaults, then this process's, then gradmark's own, then the user's."""
        defaults = backend.environment if backend else {}
        merged = {**defaults, **os.environ, **_ours(scratch, backend, threads, device), **self.env}
        kept = {name: value for name, value in merged.items() if self.env.get(name) != ""}
        if self.env:
            kept[GIVEN_NAMES] = "=".join(self.env)
        paths = [kept.get("PYTHONPATH", ""), *self.import_paths]
        if overlay:
            kept[OVERLAY_PATH] = os.pathsep.join(site_folders_in(overlay.folder))
            if kept.get("PYTHONPATH") and "PYTHONPATH" not in self.env:
                paths.insert(0, kept[OVERLAY_PATH])  # what it replaces may be on that path
        if self.python != sys.executable:
            paths.insert(0, str(_folder_with_only_gradmark(scratch)))
        if len(paths) > 1:
            kept["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        if self._overlaid_modules:
            kept[OVERLAID_MODULES] = json.dumps(self._overlaid_modules)
        return kept

    def installation_of(self, family: Family) -> installed.Installation:
        """It is looked up once, so that an upgrade cannot give a run's cells different versions.

        Only a worker can tell whether a family without `packages` is there.
        """
        given_path = self.env.get("PYTHONPATH", "").split(os.pathsep)
        if not family.packages or installed.is_on_path(family, [*filter(None, given_path)]):
            return installed.Installation(self.python)
        if family.name not in self._installations:
            self._installations[family.name] = installed.installation_of(family, self.python)
        return self._installations[family.name]

    @cached_property
    def _installations(self) -> dict[str, installed.Installation]:
        return {}

    @cached_property
    def _overlaid_modules(self) -> dict[str, list[str]]:
        families = [backend.family for backend in BACKENDS.values()]
        with contextlib.suppress(OSError):  # the worker that fails to start will say why
            return installed.overlaid_modules(families, self.python)
        return {}


def python_named(flag: str, given: str) -> str:
    """`given` is an interpreter's path or name, or its environment's folder."""
    path = Path(given).expanduser()
    found = shutil.which(path / "bin" / "python" if path.is_dir() else given) or shutil.which(path)
    if found is None:
        raise UsageError(
            f"{flag} {given!r} is no interpreter: give a path such as .venv-old/bin/python"
        )
    return str(Path(found).absolute())  # not resolved: a link is what makes it a virtual one


def _ours(scratch: Path, backend: Backend | None, threads: int, device: str) -> dict[str, str]:
    """With the threads limited, and every compiler's cache empty and private."""
    variables = {
        **STEADY_HEAP,
        **dict.fromkeys(THREAD_LIMITS, str(threads)),
        **{name: str(scratch / name.lower()) for name in COMPILER_CACHES},
        "JAX_ENABLE_COMPILATION_CACHE": "false",
        "JAX_PLATFORMS": device,
        "PYTHONHASHSEED": "0",  # code that follows a set's order must agree between workers
        PICKLE_FOLDER: str(scratch.parent),
    }
    if device == "cuda":  # other workers need the GPU's memory too
        variables["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    if backend:
        for name, folder in backend.lasting_folders.items():
            variables[name] = str(_lasting_folder(folder, otherwise=scratch))
    return variables


def _folder_with_only_gradmark(scratch: Path) -> Path:
    """A folder that lends another interpreter this gradmark, and none of our other libraries."""
    package = scratch / "site" / "gradmark"
    if not package.exists():
        package.mkdir(parents=True)
        parts = {each.name: each for each in Path(gradmark.__file__).parent.iterdir()}
        for name in BESIDE_THE_HARNESS:  # they lie apart in an editable install
            parts[name] = Path(importlib.import_module(f"gradmark.{name}").__path__[0])
        for name, path in parts.items():
            (package / name).symlink_to(path)
    return package.parent


def _lasting_folder(name: str, otherwise: Path) -> Path:
    """One for each kind of CPU, since hosts may share a home and builds are for one kind."""
    try:
        folder = platformdirs.user_cache_path("gradmark").absolute() / name / machine.cpu_key()
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError):  # no home, or a read-only one
        return otherwise
    return folder if os.access(folder, os.W_OK) else otherwise
