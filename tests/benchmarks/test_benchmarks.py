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


@pytest.mark.slow
def test_an_accelerated_job_takes_its_program_from_another_folder(tmp_path):
    (tmp_path / "rk4.py").write_text(
        "import pathlib, jax.numpy as jnp\n"
        "pathlib.Path('was read').touch()\n"
        "def loss(x): return jnp.cosh(x - 1).sum()\n"
        "def arguments(count): return (jnp.zeros(count),)\n"
    )
    script = REPOSITORY / "benchmarks/accelerated_jobs.py"
    command = [sys.executable, script, "--tiny", "--programs", tmp_path, "rk4"]
    shown = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "| L-BFGS on `rk4` |" in shown
    assert (tmp_path / "was read").exists()
