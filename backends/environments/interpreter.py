"""The user's interpreter and its environment. Run as a script, this file describes any other."""

import json
import os
import platform
import site
import subprocess
import sys
from dataclasses import asdict, dataclass
from functools import cache


@dataclass(frozen=True)
class Interpreter:
    executable: str
    prefix: str  # the environment's folder
    kind: str  # such as cpython-311-x86_64: one folder may serve several, as /usr does
    version: str
    site_folders: list[str]  # where its packages are installed, in the order of the search
    path: list[str]  # all that an import searches


def interpreter_at(python: str) -> Interpreter:
    """Raises OSError if it is no Python that a worker could run on."""
    return _this_one() if python == sys.executable else _another(python)


def _this_one() -> Interpreter:
    sites = [*site.getsitepackages(), site.getusersitepackages()]
    return Interpreter(
        executable=sys.executable,
        prefix=os.path.realpath(sys.prefix),
        kind=f"{sys.implementation.cache_tag}{sys.abiflags}-{platform.machine()}",
        version=platform.python_version(),
        site_folders=[os.path.realpath(it) for it in dict.fromkeys(sys.path) if it in sites],
        path=list(sys.path),
    )


@cache
def _another(python: str) -> Interpreter:
    done = subprocess.run([python, "-P", __file__], stdin=subprocess.DEVNULL, capture_output=True)
    try:
        return Interpreter(**json.loads(done.stdout.splitlines()[-1]))
    except (IndexError, TypeError, ValueError):
        raise OSError("it is not Python 3.11 or newer") from None


if __name__ == "__main__":
    print(json.dumps(asdict(_this_one())))
