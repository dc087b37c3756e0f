"""Runs another commit of gradmark and the working tree, each from an installed copy."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import psutil
from support import TINY

REPOSITORY = Path(__file__).parent.parent
BASE = "1ea0d78"  # the last release


def install(source: Path, target: Path) -> Path:
    options = "--quiet --no-deps --no-build-isolation --no-index --target".split()
    subprocess.run([sys.executable, "-m", "pip", "install", *options, target, source], check=True)
    return target


def installed_copy(tar: list[str], folder: Path) -> Path:
    """Of the files that the command packs."""
    folder.mkdir()
    archive = subprocess.check_output(tar, cwd=REPOSITORY)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return install(folder, folder.with_suffix(".site"))


def installed_sides(commit: str, folder: Path) -> list[Path]:
    working_tree = ["sh", "-c", "git ls-files -co --exclude-standard | tar -c -T -"]
    head = installed_copy(working_tree, folder / "head")
    return [head if TINY else installed_copy(["git", "archive", commit], folder / "base"), head]


def start(site: Path, *arguments: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, *arguments],
        cwd=site.parent,
        env=os.environ | {"PYTHONPATH": f"{site}{os.pathsep}{os.environ.get('PYTHONPATH', site)}"},
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )


def output_of(process: subprocess.Popen[bytes]) -> bytes:
    output = process.communicate()[0]
    if process.returncode:
        sys.exit(f"{process.args} ended with exit status {process.returncode}")
    return output


def bench_seconds(site: Path, arguments: list[str]) -> float:
    started = time.perf_counter()
    output_of(start(site, "-m", "gradmark", *arguments))
    return time.perf_counter() - started


def bench_bytes(site: Path, arguments: list[str], every_s: float = 0.5) -> float:
    """Proportional set size, which counts a shared page once. Reading it slows the run."""
    process, most = start(site, "-m", "gradmark", *arguments), 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):  # a worker has just ended
            family = [driver := psutil.Process(process.pid), *driver.children(recursive=True)]
            most = max(most, sum(each.memory_full_info().pss for each in family))
        time.sleep(every_s)
    output_of(process)
    return most


def in_turns(seconds: Callable[[Path], float], sides: list[Path], pairs: int) -> list[str]:
    """Each side's median, and the median of their ratios with its range."""
    if TINY:  # both sides are one copy
        times = [[seconds(sides[1])] * 2]
    else:
        times = [[seconds(site) for site in sides] for _ in range(pairs)]
    ratios = sorted(new / old for old, new in times)
    return [
        *(f"{median(side):.1f} s" for side in zip(*times, strict=True)),
        f"{median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})",
    ]
