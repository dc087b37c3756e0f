"""What a record says of the machine and the source tree that a run was made on."""

import hashlib
import os
import platform
import re
import subprocess
from collections.abc import Container, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from gradmark import __version__
from gradmark.results.record import environments
from gradmark.results.record.cell import canonical
from gradmark.results.record.header import Git

# Inherited variables that may change speed or memory. A record has the values of the known ones.
_SETTINGS = re.compile(
    r"MALLOC_|XLA_|JAX_|OPENBLAS_|MKL_|OMP_|NUMBA_|CUDA_VISIBLE|NVIDIA_TF32|TORCH|ATEN_|LD_PRELOAD"
)
_PER_WORKER = re.compile(r"_THREADS$|_CACHE_DIR$")


def environment(
    libraries: Mapping[str, Any],
    variables: Mapping[str, str],
    given: Container[str],
    devices: Container[str],
) -> dict[str, Any]:
    facts = {
        "host": host_name(),
        "cpu": _cpu_model(),
        "cores": os.cpu_count(),
        "memory_bytes": psutil.virtual_memory().total,
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        **({"gpu": _gpu_model()} if "cuda" in devices else {}),
        **libraries,
        "versions": {"gradmark": __version__, **libraries["versions"]},
        "settings": {
            name: value
            for name, value in sorted(variables.items())
            if name in given or (_SETTINGS.match(name) and not _PER_WORKER.search(name))
        },
    }
    return {"kind": "environment", "id": short_hash(canonical(environments.public(facts))), **facts}


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:12]


def cpu_key() -> str:
    return short_hash(_cpu_model())


def host_name() -> str:
    return os.environ.get("GRADMARK_HOST") or platform.node()


def git_state(folder: Path) -> Git | None:
    commit = _output(folder, "git", "log", "-1", "--no-show-signature", "--format=%H %cI")
    if not commit:
        return None
    changes = _output(folder, "git", "--no-optional-locks", "status", "--porcelain", "-uno")
    name, time = commit.split()
    branch = _output(folder, "git", "branch", "--show-current") or None
    return Git(name, time, branch, dirty=bool(changes))


@cache
def _cpu_model() -> str:
    try:
        found = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    except OSError:
        return _output(Path(), "sysctl", "-n", "machdep.cpu.brand_string") or platform.machine()
    return found[1] if found else platform.machine()


def _gpu_model() -> str | None:
    gpus = _output(Path(), "nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader")
    return "; ".join(gpus.splitlines()) or None


def _output(folder: Path, *command: str) -> str:
    """Empty if the program is missing or fails."""
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    except OSError:
        return ""
    return done.stdout.strip() if done.returncode == 0 else ""


def has_fast_bfloat16() -> bool:
    """Without instructions for it, a CPU takes many times as long as in float32."""
    described = Path("/proc/cpuinfo")
    return described.exists() and "bf16" in described.read_text()
