"""Small real git projects, whose problem imports a kernel that the commits change."""

import subprocess

PROBLEM = """
import gradmark
from mylib import kernel

def inputs(rng, n=50):
    return {"x": rng.normal(size=n)}

@gradmark.problem(inputs, wrt="x")
def loss(xp, x):
    return xp.sum(x * x)

@loss.rule(using="numpy")
def by_hand(x):
    return kernel.value_and_gradient(x)
"""
KERNEL = """
import time
import numpy as np

def value_and_gradient(x):
    {}
    return x @ x, 2 * x
"""
QUICK, SLOW = KERNEL.format("pass"), KERNEL.format("time.sleep(0.002)")
BISECT = "bisect --problem benchmarks/p.py --backend numpy-rule"
GATE = "gate --problem benchmarks/p.py --backend numpy-rule"


def hungry(mebibytes):
    return KERNEL.format(f"np.empty({mebibytes} << 17)")


def git(project, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    command = ["git", *identity, *arguments]
    return subprocess.check_output(command, cwd=project.folder, text=True, stderr=subprocess.STDOUT)


def commit(project, subject="a change"):
    git(project, "add", "--all")
    git(project, "commit", "--allow-empty", "--message", subject)
    return git(project, "rev-parse", "HEAD").strip()


def make_repository(project, package="mylib", kernel=QUICK):
    project.write("pyproject.toml", "")
    project.write("benchmarks/p.py", PROBLEM)
    project.write(f"{package}/__init__.py", "")
    project.write(f"{package}/kernel.py", kernel)
    git(project, "init", "--initial-branch", "main")
    commit(project)
    return project


def history(project, *kernels):
    """The hashes, from that of a quick kernel on."""
    make_repository(project)
    hashes = [git(project, "rev-parse", "HEAD").strip()]
    for number, kernel in enumerate(kernels, start=1):
        project.write("mylib/kernel.py", kernel)
        hashes.append(commit(project, f"change {number} [bold]<b>"))
    return hashes


def everything_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in files if ".gradmark" not in path.parts}
