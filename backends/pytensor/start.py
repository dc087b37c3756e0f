"""PyTensor chooses its cache folder as it is imported, so this file comes before any that does."""

import atexit
import os
import shlex
import shutil
import tempfile
from pathlib import Path

from gradmark.backends.adapter import Adapter
from gradmark.backends.settings import Settings


def start_adapter(settings: Settings) -> Adapter:
    # Numba's folder is private to a worker, and is removed even if the worker is killed.
    parent = Path(os.environ.get("NUMBA_CACHE_DIR") or tempfile.gettempdir())
    parent.mkdir(parents=True, exist_ok=True)
    folder = tempfile.mkdtemp(prefix="pytensor-", dir=parent)
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    flags = [
        os.environ.get("PYTENSOR_FLAGS", ""),
        f"base_compiledir={shlex.quote(folder)}",
        "cxx=",  # Numba needs no C++ compiler, and looking into one takes seconds
    ]
    os.environ["PYTENSOR_FLAGS"] = ",".join(filter(None, flags))

    from gradmark.backends.pytensor.adapter import PytensorAdapter

    return PytensorAdapter(settings)
