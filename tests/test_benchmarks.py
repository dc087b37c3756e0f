"""Every script in benchmarks/ still runs."""

import subprocess
import sys

import pytest
from support import REPOSITORY

SCRIPTS = [
    path for path in sorted(REPOSITORY.glob("benchmarks/*.py")) if "__main__" in path.read_text()
]


@pytest.mark.slow
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_a_script_prints_its_table_at_a_tiny_size(script, tmp_path):
    command = [sys.executable, script, "--tiny"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert len([line for line in done.stdout.splitlines() if line.startswith("| ")]) >= 3
