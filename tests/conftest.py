import gc
import os
import signal
import sys
from contextlib import closing
from importlib import metadata

import pytest
from browser import CHROMIUM, QUIET
from hosting.hosted_worker import HostedWorker
from hosting.hosting_launcher import HostingLauncher, SharedLauncher
from hosting.settable_clock import Clock, StoppedClock, installed_clock
from support import REPOSITORY, SMALL, Project, collect_garbage_rarely

from gradmark.advice import search
from gradmark.advice.candidates import Candidates
from gradmark.backends.catalogue import BACKENDS
from gradmark.measuring import Setup
from gradmark.processes.environment import THREAD_LIMITS

QUICK_XLA = (  # it compiles in half the time
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true "
    "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
)


def pytest_configure():
    """For the processes that xdist starts: there is one to a core, so thread pools only spin."""
    os.environ.update(dict.fromkeys(THREAD_LIMITS, "1"), **BACKENDS["torch-compile"].environment)
    pinned = (REPOSITORY / "constraints.txt").read_text().split()
    if any(f"jaxlib=={it.version}" in pinned for it in metadata.distributions(name="jaxlib")):
        os.environ["XLA_FLAGS"] = QUICK_XLA  # another version aborts at a flag that it lacks


def pytest_collection_finish():
    collect_garbage_rarely()


@pytest.fixture
def whole_heap():
    """For a test that searches the collector's objects, of which the frozen are left out."""
    gc.unfreeze()
    yield
    gc.freeze()


@pytest.fixture
def default_xla(monkeypatch):
    """For the processes of `forking` and `installed`: XLA optimises and fuses as for a user."""
    monkeypatch.delenv("XLA_FLAGS", raising=False)


@pytest.fixture(scope="session", autouse=True)
def interruptible():
    """A shell's background job inherits SIGINT as ignored, and would pass that on to `bench`."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """No test reads the user's kernels or installed peers, or leaves any there."""
    os.environ["GRADMARK_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def quick_compiler(tmp_path_factory):
    """For `torch.compile`. Every worker still traces, lowers and counts its own graphs."""
    os.environ["CXX"] = str(REPOSITORY / "tests/quick_compiler/g++")
    os.environ["KEPT_KERNELS"] = str(tmp_path_factory.mktemp("kernels"))


@pytest.fixture(autouse=True)
def validating_distributions():
    """The first `torch.compile` in a process turns that off for all the tests after it."""
    if distributions := sys.modules.get("torch.distributions"):
        distributions.Distribution.set_default_validate_args(True)


@pytest.fixture
def default_dtypes():
    """For a test that loads an adapter in this process, which sets its framework's default."""
    import jax
    import torch

    is_wide, dtype = jax.config.jax_enable_x64, torch.get_default_dtype()
    yield
    jax.config.update("jax_enable_x64", is_wide)
    torch.set_default_dtype(dtype)


@pytest.fixture(scope="session", autouse=True)
def running_clock():
    with installed_clock(Clock()) as running:
        yield running


@pytest.fixture
def clock():
    """Time stands still, but for `clock.advance` and a `time.sleep` in a worker of this process."""
    with installed_clock(StoppedClock()) as stopped:
        yield stopped


@pytest.fixture
def memray(monkeypatch):
    """Without it, a worker in this process counts only Python's memory and NumPy's."""
    monkeypatch.setattr(HostedWorker, "uses_memray", True)


@pytest.fixture
def no_changes(monkeypatch):
    """Advice looks into the original, and tries nothing."""
    monkeypatch.setattr(search, "candidates_for", lambda *_: Candidates())


@pytest.fixture(scope="session")
def forking_setup():
    """Its workers are processes. Each framework is imported once, for all the tests' workers."""
    with closing(SharedLauncher()) as launcher:
        yield Setup(SMALL, launcher)


@pytest.fixture(scope="session")
def setup(forking_setup):
    """Its workers run in this process, wherever they can."""
    return Setup(SMALL, HostingLauncher(forking_setup.launcher))


@pytest.fixture
def project(tmp_path, setup):
    yield Project(tmp_path, setup)
    setup.launcher.collect_garbage()


@pytest.fixture
def forking(tmp_path, forking_setup):
    """As `project`, for what needs a process: a crash, a limit on memory, or cold caches."""
    return Project(tmp_path, forking_setup)


@pytest.fixture
def measure(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.lend_setup(monkeypatch)
    return project.measure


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
