import os
import signal
import sys
from contextlib import closing
from functools import partial

import pytest
from browser import CHROMIUM, QUIET
from support import SMALL, Project

import gradmark
from gradmark import runs
from gradmark.backends.catalogue import BACKENDS
from gradmark.measuring import Setup
from gradmark.processes.environment import THREAD_LIMITS
from gradmark.processes.launcher import Launcher


def pytest_configure():
    """For the processes that xdist starts: there is one to a core, so thread pools only spin."""
    os.environ.update(dict.fromkeys(THREAD_LIMITS, "1"), **BACKENDS["torch-compile"].environment)


@pytest.fixture(scope="session", autouse=True)
def interruptible():
    """A shell's background job inherits SIGINT as ignored, and would pass that on to `bench`."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """No test reads the user's kernels, or leaves any there."""
    os.environ["GRADMARK_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def validating_distributions():
    """The first `torch.compile` in a process turns that off for all the tests after it."""
    if distributions := sys.modules.get("torch.distributions"):
        distributions.Distribution.set_default_validate_args(True)


@pytest.fixture(scope="session")
def setup():
    """Each framework is imported once, for all the tests' workers."""
    with closing(Launcher()) as launcher:
        yield Setup(SMALL, launcher)


@pytest.fixture
def project(tmp_path, setup):
    return Project(tmp_path, setup)


@pytest.fixture
def measure(tmp_path, setup, monkeypatch):
    """`gradmark.measure`, which gives the cells by backend, or by variant if there are several."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(runs, "RunRequest", partial(runs.RunRequest, setup=setup))

    def cells(f, *args, **options):
        with monkeypatch.context() as patch:
            patch.delenv("PYTEST_CURRENT_TEST")  # or no two tests could share a fork server
            run = gradmark.measure(f, *args, progress=False, **options)
        field = "variant" if isinstance(f, dict) else "backend"
        return {getattr(cell.identity, field): cell for cell in run.cells}

    return cells


@pytest.fixture
def installed(tmp_path):
    """Its commands are real processes, which measure as a user's do."""
    return Project(tmp_path)


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory, setup):
    """For one slow run that several tests read."""
    return Project(tmp_path_factory.mktemp("project"), setup)


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None and "CI" not in os.environ:
        pytest.skip("no Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
