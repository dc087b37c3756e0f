"""Keeps what Inductor builds for the warm-up's toy between runs, since g++ takes seconds over it.

Inductor names a build by a hash of its source and flags, so no problem's kernel is ever among them.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

from gradmark.backends.catalogue import WARM_UP_BUILDS


@contextmanager
def reused() -> Iterator[None]:
    if not {WARM_UP_BUILDS, "TORCHINDUCTOR_CACHE_DIR"} <= os.environ.keys():
        yield
        return
    kept = Path(os.environ[WARM_UP_BUILDS], torch.__version__)
    cache = Path(os.environ["TORCHINDUCTOR_CACHE_DIR"])
    before = _builds(cache)  # none, unless --env names a cache of the user's own
    _copy(_builds(kept) - before, kept, cache)
    yield
    _copy(_builds(cache) - _builds(kept) - before, cache, kept)


def _builds(folder: Path) -> set[Path]:
    return {path.relative_to(folder) for path in folder.glob("*/*.so")}


def _copy(builds: set[Path], source: Path, target: Path) -> None:
    """Each appears whole or not at all, though the worker may be killed at any time."""
    for build in builds:
        with suppress(OSError):  # it is then built again
            (target / build).parent.mkdir(parents=True, exist_ok=True)
            draft = (target / build).with_suffix(f".{os.getpid()}")
            Path(shutil.copy(source / build, draft)).replace(target / build)
