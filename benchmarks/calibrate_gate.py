"""How often the gate cries wolf on this machine, and what it catches. Run it on your own runner.

Every gate is the real command. Its record is kept in --folder, so the script can be stopped and
started again; with all counts at 0 it only reports on what is there.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gate_analysis import report
from support import BENCH, TINY

PROBLEMS = Path(__file__).with_name("gate_problems.py").resolve()
CELLS = [
    ("trimap", "jax-reverse"),
    ("contraction", "torch-reverse"),
    ("embedding", "torch-reverse"),
]
if TINY:
    CELLS = [("embedding", "autograd-reverse")]
PILOT_GROWTH = 1.25
# name: the metric that is made worse, by what factor, and how many gates by default
TRIALS = {
    "quiet": (None, 1.0, 51),
    "busy": (None, 1.0, 51),
    "slower-5": ("time", 1.05, 21),
    "slower-10": ("time", 1.10, 30),
    "slower-25": ("time", 1.25, 9),
    "memory-10": ("memory", 1.10, 9),
}
TINY_GATES = {"quiet": 1}
NEIGHBOUR = """
import os, random, time
parent, block = os.getppid(), bytearray(32 << 20)
while os.getppid() == parent:
    until = time.monotonic() + random.uniform(0.2, 3)
    while time.monotonic() < until:
        bytes(block)
    time.sleep(random.uniform(0.2, 3))
"""


@contextmanager
def neighbours(count: int) -> Iterator[None]:
    """Processes that hammer the CPU and the caches, and come and go."""
    running = [subprocess.Popen([sys.executable, "-c", NEIGHBOUR]) for _ in range(count)]
    try:
        yield
    finally:
        for process in running:
            process.kill()
            process.wait()


def gate(folder: Path, name: str, cell: tuple[str, str], growth: float, metric: str | None) -> dict:
    """Runs one gate, unless it is there already. With a `metric`, the others cannot fail it."""
    result = folder / f"{name}.json"
    if not result.exists():
        others = {"time", "memory"} - {metric} if metric else ()
        lenient = "".join(f'{other} = "1000%"\n' for other in others)
        (folder / "pyproject.toml").write_text(f"[tool.gradmark]\n{lenient}")
        result.with_suffix(".jsonl").unlink(missing_ok=True)
        command = [BENCH, "gate", "--problem", f"{PROBLEMS}:{cell[0]}", "--backend", cell[1]]
        command += ["--env", f"GROWTH={growth:.4f}", "--base-env", "GROWTH=1.0000"]
        if name.startswith("slower-5_"):
            command += ["--threshold", "2%"]
        if TINY:
            command += ["--budget", "0", "--quick"]
        started = time.monotonic()
        done = subprocess.run(
            [*command, "--json", "--out", f"{name}.jsonl"],
            cwd=folder,
            capture_output=True,
            text=True,
        )
        if done.returncode not in (0, 1):
            sys.exit(done.stderr)
        found = json.loads(done.stdout) | {"seconds": time.monotonic() - started}
        result.write_text(json.dumps(found))
        print(f"{name}: {found['verdict']} in {found['seconds']:.0f} s", file=sys.stderr)
    return json.loads(result.read_text())


def growth_for(folder: Path, cell: tuple[str, str], metric: str | None, factor: float) -> float:
    """Part of a call's cost is fixed, so a pilot gate finds how much more work gives `factor`."""
    if metric is None:
        return 1.0
    pilot = gate(folder, f"pilot_{cell[0]}", cell, PILOT_GROWTH, "time")["cells"][0]
    return 1 + (factor - 1) * (PILOT_GROWTH - 1) / (pilot[metric]["ratio"] - 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path(".gradmark/calibration"))
    for name, (_, _, count) in TRIALS.items():
        gates = TINY_GATES.get(name, 0) if TINY else count
        parser.add_argument(f"--{name}", dest=name, type=int, default=gates, metavar="GATES")
    parser.add_argument("--tiny", action="store_true", help="only show that the script runs")
    arguments = vars(parser.parse_args())
    folder = arguments["folder"].resolve()
    folder.mkdir(parents=True, exist_ok=True)
    for name, (metric, factor, _) in TRIALS.items():
        with neighbours(2 if name == "busy" and arguments[name] else 0):
            for number in range(arguments[name]):
                cell = CELLS[number % len(CELLS)]
                growth = growth_for(folder, cell, metric, factor)
                gate(folder, f"{name}_{number}", cell, growth, metric)
    report(folder, list(TRIALS))


if __name__ == "__main__":
    main()
