"""What the benchmark scripts share: running `bench`, and printing a table for the docs."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

BENCH = str(Path(sys.executable).with_name("bench"))


def bench_json(*arguments: str, folder: Path | None = None) -> dict[str, Any]:
    """Run a command with --json, leaving no record behind."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [BENCH, *arguments, "--json", "--out", f"{scratch}/run.jsonl"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode not in (0, 1) or not done.stdout:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()
