"""A cache on disk, with a file for each entry.

Entries hold machine code, so only a file that nobody but the user can have written is read.
Whatever goes wrong with the disk, the cache is merely empty.
"""

import hashlib
import os
import pickle
import stat
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numpy as np
import platformdirs

from gradmark.compiler.runtime.linking import processor

MAX_BYTES = 256 * 2**20
BLOCK_BYTES = 4096  # the least that a file takes of the disk
SUFFIX = ".gradmark"
_CHECKSUM_BYTES = hashlib.sha256().digest_size


@dataclass(frozen=True)
class Cache:
    folder: Path
    max_bytes: int = MAX_BYTES

    def get(self, key: str) -> Any:
        """None if the entry is missing or damaged."""
        try:
            with self._path(key).open("rb") as file:
                if not _is_private(os.fstat(file.fileno())):
                    return None
                checksum, content = file.read(_CHECKSUM_BYTES), file.read()
        except OSError:
            return None
        if checksum != _checksum(key, content):
            return None
        with suppress(OSError):
            os.utime(self._path(key))  # the entries that were used longest ago go first
        return pickle.loads(content)

    def put(self, key: str, value: Any) -> None:
        content = pickle.dumps(value)
        if len(content) > self.max_bytes // 4:
            return
        with suppress(OSError):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._make_room(len(content))
            handle, draft = tempfile.mkstemp(SUFFIX, dir=self.folder)
            with os.fdopen(handle, "wb") as file:
                file.write(_checksum(key, content) + content)
            Path(draft).replace(self._path(key))  # a reader gets one writer's entry, whole

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}{SUFFIX}"

    def _make_room(self, needed: int) -> None:
        entries = []
        for path in self.folder.glob(f"*{SUFFIX}"):
            with suppress(FileNotFoundError):  # another process has removed it
                status = path.stat()
                entries.append((status.st_mtime_ns, max(status.st_size, BLOCK_BYTES), path))
        total = needed + BLOCK_BYTES
        for _, size, path in sorted(entries, reverse=True):
            total += size
            if total > self.max_bytes:
                path.unlink(missing_ok=True)


def default_cache() -> Cache:
    chosen = os.environ.get("GRADMARK_CACHE_DIR")
    root = Path(os.path.expanduser(chosen or platformdirs.user_cache_dir("gradmark")))  # noqa: PTH111
    return Cache(root.absolute() / "kernels")


def key_of(*parts: Any) -> str:
    """Of plain data, and of all else that machine code depends on."""
    return hashlib.sha256(ascii((_versions(), parts)).encode()).hexdigest()


def digest_of_sources(folder: Path) -> str:
    """It changes with each edit, as a version number does not."""
    sources = (path.read_bytes() for path in sorted(folder.rglob("*.py")))
    return hashlib.sha256(b"\0".join(sources)).hexdigest()


@cache
def _versions() -> tuple[Any, ...]:
    compiler = digest_of_sources(Path(__file__).parents[1])
    return compiler, sys.version, sys.platform, llvmlite.__version__, np.__version__, processor()


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
