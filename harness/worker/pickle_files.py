"""What one worker leaves for another: only ever in this run's private folder."""

import os
import pickle
from pathlib import Path
from typing import Any


def save(path: Path, contents: Any) -> None:
    try:
        from cloudpickle import dump  # a static input may be a lambda
    except ImportError:  # another interpreter need not have it
        from pickle import dump
    draft = Path(f"{path}.{os.getpid()}")
    with draft.open("wb") as file:
        dump(contents, file, protocol=5)
    draft.replace(path)


def load(path: Path) -> Any:
    with path.open("rb") as file:
        return pickle.load(file)
