"""The peers, installed by the real `bench install` into a cache that lasts for the test session."""

import inspect
import os
import pickle
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from support import BENCH, REPOSITORY

from gradmark.backends.catalogue import BACKENDS
from gradmark.backends.environments.installed import installation_of, is_installed

CALL = """
import pathlib, pickle, sys
file = pathlib.Path(sys.argv[1])
function, arguments = pickle.loads(file.read_bytes())
file.write_bytes(pickle.dumps(function(*arguments)))
"""


@dataclass(frozen=True)
class Peer:
    python: str
    folder: Path

    def call(self, function, *arguments):
        """In a new process. The function is at the top of its file, and returns plain data."""
        file = self.folder / "call.pickle"
        file.write_bytes(pickle.dumps((function, arguments)))
        paths = [str(REPOSITORY / "tests")]
        if (source := Path(inspect.getfile(function))).is_relative_to(paths[0]):
            paths.append(str(source.parent))
        done = subprocess.run(
            [self.python, "-c", CALL, file],
            cwd=self.folder,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return pickle.loads(file.read_bytes())


@pytest.fixture
def peer(tmp_path_factory, monkeypatch, default_xla):
    """`peer("casadi")` installs it, unless it is there. The test's `bench` then finds it too.

    A peer may have an XLA of its own, which would abort at the flags that the tests give JAX's.
    """
    session = tmp_path_factory.getbasetemp()
    shared = session.parent if "PYTEST_XDIST_WORKER" in os.environ else session
    monkeypatch.setenv("GRADMARK_CACHE_DIR", str(shared / "peers"))

    def installed(name):
        family = next(it.family for it in BACKENDS.values() if it.family.name == name)
        if not is_installed(family):  # of two at once, the command lets one wait
            subprocess.run([BENCH, "install", name], check=True)
        return Peer(installation_of(family).python, tmp_path_factory.mktemp(name))

    return installed
