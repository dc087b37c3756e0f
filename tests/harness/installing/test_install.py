"""`bench install`, with the real uv and an index on disk."""

import signal
import socket
import subprocess

import pytest
from filelock import FileLock
from support import SQUARES

from gradmark.backends.catalogue import BACKENDS
from gradmark.backends.environments.installed import is_installed
from gradmark.installing.uv import Uv
from gradmark.plan.backend_names import selected_backends
from gradmark.processes.pool import WorkerPool

VERSIONS = """
import site, sys
sys.path[:0] = site.getsitepackages()  # before PYTHONPATH, which has the user's packages
import gradmark, toy, toycore, toyhelper
print(toy.VERSION, toycore.VERSION, toyhelper.VERSION)
"""


def listed(project):
    backends = project.json("list --problem gemm")["backends"]
    return next(each for each in backends if each["name"] == "toy-reverse")


def is_in(group):
    return "toy-reverse" in [each.name for each in selected_backends([group])]


def versions_in(python):
    return subprocess.check_output([python, "-c", VERSIONS], text=True).split()


def test_it_installs_only_what_is_missing_or_must_differ_and_can_be_undone(project, toy):
    assert listed(project)["install"] == "not installed: bench install toy"
    assert not is_in("all") and not is_in("reverse") and is_in("toy")

    planned = project.bench("install toy --dry-run").stdout
    assert "- toy-ad 1.0\n- toycore 1.0, while you keep your 2.0\nThey go into" in planned
    assert not (toy.cache / "environments").exists()

    said = project.bench("install toy-reverse toy").stdout
    assert said.startswith(planned.partition("Nothing was")[0]) and str(toy.home) in said
    found = listed(project)
    assert found["installed"] and found["packages"] == {"toy-ad": "1.0", "toycore": "1.0"}
    assert list(toy.home.glob("current/lib/*/site-packages/__pycache__/toy.*.pyc"))
    assert versions_in(found["python"]) == ["1.0", "1.0", "2.0"]
    assert is_in("all") and is_in("reverse") and not is_in("forward")
    assert "already installed" in project.bench("install toy").stdout

    project.bench("install toy --remove --dry-run")
    assert is_in("all")
    project.bench("install toy --remove")
    assert not is_in("all") and not list(toy.cache.glob("environments/*/*"))


def test_an_upgrade_replaces_it_only_once_it_is_whole(project, toy, monkeypatch):
    project.bench("install toy")
    assert "up to date" in project.bench("install toy --upgrade").stdout
    toy.publish("toy-ad", "1.1", ["toycore"])
    make = Uv.make_environment

    def interrupted(*arguments):
        make(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Uv, "make_environment", interrupted)
        project.bench("install toy --upgrade", status=130)
    assert listed(project)["packages"] == {"toy-ad": "1.0", "toycore": "1.0"}
    project.bench("install toy --upgrade")
    assert listed(project)["packages"] == {"toy-ad": "1.1"}
    assert len(list(toy.home.glob("venv-*"))) == 1


def test_it_notices_when_the_users_environment_no_longer_fits(project, toy):
    project.write("p.py", SQUARES)
    project.bench("install toy")
    toy.give_the_user("toyhelper", "3.0")
    assert is_installed(BACKENDS["toy-reverse"].family)

    toy.give_the_user("mylib", "1.0", ["toycore>=2"])
    [cell] = project.cells("check --problem p.py --backend toy", status=1)
    assert cell["status"] == "unavailable"
    assert cell["reason"].endswith("mylib needs toycore>=2: bench install toy")
    assert listed(project)["install"] == "must be installed again: bench install toy"
    assert is_in("all")  # so that a run says it

    assert "warning: your mylib needs toycore>=2" in project.bench("install toy").stdout
    assert is_installed(BACKENDS["toy-reverse"].family)
    [module] = toy.home.glob("current/lib/*/site-packages/toy.py")
    module.unlink()
    assert not is_installed(BACKENDS["toy-reverse"].family)


def test_one_that_is_not_installed_is_unavailable_and_takes_no_worker(project, toy, monkeypatch):
    start, started = WorkerPool.start_worker, []

    def watched(pool, spec, *arguments):
        started.append(spec.backend)
        return start(pool, spec, *arguments)

    monkeypatch.setattr(WorkerPool, "start_worker", watched)
    project.write("p.py", SQUARES)
    [cell] = project.cells("run --problem p.py --backend toy", status=1)
    assert cell["status"] == "unavailable"
    assert cell["reason"] == "toy is not installed: bench install toy"
    assert not any(started)

    project.write("q.py", "import toy\n", SQUARES)
    assert "`bench install toy`" in project.refusal("run --problem q.py --backend autograd")


def test_one_in_the_users_own_environment_counts_as_installed(project, toy):
    (toy.site / "toy").mkdir()  # any folder of that name would import
    assert not is_in("all")
    (toy.site / "toy/__init__.py").touch()
    assert "in your own environment" in project.bench("install toy").stdout
    assert is_in("all") and not (toy.cache / "environments").exists()


def test_a_plug_in_may_require_a_package_by_its_address(project, toy):
    [wheel] = toy.index.glob("toy-ad/*.whl")
    plug_in = toy.site / "toy_plug_in.py"
    plug_in.write_text(plug_in.read_text().replace("toy-ad", f"toy-ad @ {wheel.as_uri()}"))
    assert f"- toy-ad @ {wheel.as_uri()}\n" in project.bench("install toy").stdout
    assert listed(project)["packages"] == {"toy-ad": "1.0", "toycore": "1.0"}


@pytest.mark.parametrize("packages", ['"toy"', '("./toy.whl",)'])
def test_a_plug_in_whose_packages_are_no_requirements_is_left_out(project, toy, packages):
    plug_in = toy.site / "toy_plug_in.py"
    plug_in.write_text(plug_in.read_text().replace('("toy-ad",)', packages))
    assert "is left out" in project.refusal("install toy")


def test_pytorch_is_never_fetched(project, toy):
    toy.publish("torch", "99.0")
    toy.publish("toy-ad", "1.1", ["torch>=99"])
    done = project.bench("install toy", status=2)
    assert "pip install 'torch>=99'" in done.stderr and "torch" not in done.stdout
    assert not is_in("all")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "say what to install: pytensor, enzyme, casadi, tensorflow"),
        ("casadi pytensr", "pytensor"),
        ("torch --upgrade", "pip install torch"),
        ("casadi --upgrade --remove", "either"),
        ("casadi --python nowhere", "is no interpreter"),
    ],
)
def test_bad_usage_of_install_gets_the_remedy(project, arguments, message):
    assert message in project.refusal(f"install {arguments}")


def test_an_index_that_cannot_be_reached_is_named_without_its_password(project, toy, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://me:hunter2secret@{address}/simple")
        monkeypatch.setenv("UV_HTTP_RETRIES", "0")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        said = project.refusal("install toy")
    assert "cannot be reached" in said and address in said and "hunter2" not in said


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_it_can_be_ended_midway_and_run_again(installed, toy, ending):
    with installed.start("install toy") as process:
        while "Everything else" not in (line := process.stdout.readline()):
            assert line
        process.send_signal(ending)
        assert "Traceback" not in process.communicate()[1]
    installed.bench("install toy")
    assert versions_in(listed(installed)["python"]) == ["1.0", "1.0", "2.0"]


@pytest.mark.slow
def test_of_two_at_once_only_one_installs(installed, toy):
    installed.bench("install toy")
    lock = FileLock(f"{toy.home}.lock")
    installed.bench("install toy --remove")
    with lock:
        both = [installed.start("install toy") for _ in range(2)]
        assert all("Waiting" in each.stdout.readline() for each in both)
    said = [each.communicate()[0] for each in both]
    assert sorted("already installed" in each for each in said) == [False, True]
    assert [each.returncode for each in both] == [0, 0]
