"""What one worker leaves for another: only ever in this run's private folder.

Arrays lie after the pickle, and are mapped instead of read, so that loading copies nothing.
"""

import mmap
import os
import pickle
from pathlib import Path
from typing import Any

from gradmark.problems import reducers

ALIGNMENT = 64


def save(path: Path, contents: Any) -> None:
    buffers: list[pickle.PickleBuffer] = []
    pickled = reducers.dumps(contents, buffer_callback=buffers.append)
    draft = Path(f"{path}.{os.getpid()}")
    with draft.open("wb") as file:
        pickle.dump((pickled, [buffer.raw().nbytes for buffer in buffers]), file)
        for buffer in buffers:
            file.write(bytes(-file.tell() % ALIGNMENT))
            file.write(buffer.raw())
    draft.replace(path)


def load(path: Path) -> Any:
    with path.open("rb") as file:
        pickled, sizes = pickle.load(file)
        end = file.tell()
        mapped = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    buffers = []
    for size in sizes:
        start = end + -end % ALIGNMENT
        end = start + size
        buffers.append(mapped[start:end])
    return pickle.loads(pickled, buffers=buffers)
