import os
import pty
import subprocess
import sys

import pytest
from support import SQUARES

FRAMEWORKS = ("jax", "torch", "numba", "autograd")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "--problem NAME"),
        ("--problem trimp", "Did you mean trimap?"),
        ("--problem q.py", "Did you mean p.py"),
        ("--problem p.py:square", "Did you mean squares?"),
        ("--problem gemm --backend jax-revers", "Did you mean jax-reverse"),
        ("--problem gemm --backend ,", "no value"),
        ("--problem gemm --variant einsun", "Did you mean einsum?"),
        ("--problem gemm --variant blas --backend jax", "--backend rule"),
        ("--problem gemm --op gradiant", "Did you mean gradient?"),
        ("--problem gemm --dtype float8", "float64, float32"),
        ("--problem gemm --size huge", "default, tiny, large"),
        ("--problem gemm --param m", "NAME=VALUE"),
        ("--problem gemm --param m=1.5", "whole number"),
        ("--problem gemm --param m=0 --backend numpy", "m=0 is too small"),
        ("--problem trimap --param inlier=3", "Did you mean inliers"),
        ("--problem contraction --param layout=ijlk", "ijkl, ikjl, lkji"),
        ("--problem gemm --option chunks=4", "Did you mean chunk?"),
        ("--problem gemm --threads 0", "1 or more"),
        ("--problem gemm --timeout nan", "a number"),
        ("--problem gemm --max-memory lots", "such as 512MiB"),
        ("--problem gemm --out p.py/run.jsonl", "another --out"),
        ("--problem empty.py", "holds no problem"),
        ("--problem syntax.py", "syntax.py:2"),
        ("--problem imports.py", "imports.py:1: import no_such_module"),
        ("--resume p.py", "not a gradmark run"),
    ],
)
def test_bad_usage_gets_the_remedy_and_exit_status_2(project, arguments, message):
    project.write("p.py", SQUARES)
    project.write("empty.py", "")
    project.write("syntax.py", "x = 1\ndef f(:\n")
    project.write("imports.py", "import no_such_module")
    assert message in project.refusal(f"run {arguments}").splitlines()[-1]


def test_help_and_list_import_no_framework(project):
    for name in FRAMEWORKS:
        project.write(f"traps/{name}.py", "open('sprung', 'w')")
    env = {"PYTHONPATH": "traps"}
    assert "check" in project.bench("--help", env=env).stdout
    listed = project.json("list", env=env)
    assert not (project.folder / "sprung").exists()
    problems = {problem["name"]: problem for problem in listed["problems"]}
    assert problems["embedding"]["parameters"]["vocab"]["default"] == 522
    assert all({"tiny", "default", "large"} == each["sizes"].keys() for each in problems.values())
    assert len(listed["backends"]) == 18


def test_list_describes_a_users_file(project):
    project.write("p.py", SQUARES)
    shown = project.bench("list --problem p.py").stdout
    assert "squares" in shown
    assert "tiny (n=3)" in shown


def test_python_dash_m_is_the_same_command():
    done = subprocess.run([sys.executable, "-m", "gradmark", "--version"], capture_output=True)
    assert done.stdout.startswith(b"gradmark 0.")


def test_a_terminal_gets_a_progress_bar_and_colour(project):
    project.write("p.py", SQUARES)
    ours, theirs = pty.openpty()
    process = project.start(
        "run --problem p.py --backend autograd-reverse --quick",
        {"TERM": "xterm-256color", "NO_COLOR": ""},
        stdout=theirs,
        stderr=theirs,
    )
    os.close(theirs)
    screen = b""
    try:
        while chunk := os.read(ours, 4096):
            screen += chunk
    except OSError:  # how Linux says that the other end has closed
        pass
    assert process.wait() == 0
    assert "━" in screen.decode()
    assert "\x1b[1;32m" in screen.decode()
    assert len(list(project.folder.glob(".gradmark/runs/*.jsonl"))) == 1


def test_a_terminal_without_unicode_still_gets_its_table(project):
    project.write("p.py", SQUARES)
    command = "run --problem p.py --backend autograd-reverse --quick"
    assert "autograd-reverse" in project.bench(command, env={"PYTHONIOENCODING": "ascii"}).stdout
