"""Workers that are forked share a framework's import, and nothing that a figure depends on."""

import sys

import pytest
from support import SQUARES

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers fork on Linux alone")

# Where a string lands in a set differs between interpreters, and is inherited through a fork.
TELLS = """
import os, pathlib

def rule(x):
    line = f"{hash('interpreter')} {os.environ['NUMBA_CACHE_DIR']}"
    pathlib.Path(os.environ["TOLD"], str(os.getpid())).write_text(line)
    return x @ x, 2 * x

for name in "ab":
    squares.rule(using="numpy", name=name)(rule)

@squares.workload
def job(xp, value_and_grad, x):
    return {"value": value_and_grad(x=x)[0]}
"""


def interpreters_and_caches(forking, command):
    forking.write("p.py", SQUARES, TELLS)
    (told := forking.folder / "told").mkdir()
    forking.bench(
        f"{command} --problem p.py --backend numpy --env TOLD={told} --env PYTHONHASHSEED="
    )
    return zip(*(path.read_text().split() for path in told.iterdir()), strict=True)


def test_a_runs_workers_share_an_import_but_no_cache(forking):
    interpreters, caches = interpreters_and_caches(forking, "run")
    assert (len(set(interpreters)), len(set(caches))) == (1, 2)


def test_every_replicate_of_a_gate_is_a_new_interpreter(forking):
    command = "gate --base-env UNUSED=1 --variant a --budget 0 --threshold 900%"
    interpreters, _ = interpreters_and_caches(forking, command)
    assert len(set(interpreters)) == len(interpreters) == 6


def test_every_timed_job_has_a_new_interpreter(forking):
    interpreters, _ = interpreters_and_caches(forking, "run --op workload --variant a")
    assert len(set(interpreters)) == len(interpreters) == 1 + 3  # the check, then the jobs


def test_a_framework_whose_import_starts_a_thread_is_imported_by_each_worker(forking):
    forking.write(
        "site/sitecustomize.py",
        """
        import sys, threading, time

        def hook(event, arguments):
            if event == "import" and arguments[0] == "autograd":
                threading.Thread(target=time.sleep, args=[99], name="helper", daemon=True).start()

        sys.addaudithook(hook)
        """,
    )
    rule = """
        @squares.rule(using="autograd")
        def needs_the_thread(x):
            assert "helper" in [each.name for each in __import__("threading").enumerate()]
            return x @ x, 2 * x
        """
    forking.write("p.py", SQUARES, rule)
    command = f"check --problem p.py --backend autograd-reverse --env PYTHONPATH={forking.folder}"
    assert [cell["status"] for cell in forking.cells(f"{command}/site")] == ["ok", "ok"]
