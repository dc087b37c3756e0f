"""Everything under examples/ runs."""

import json
import os
import runpy
import shutil
import subprocess
import sys

import nbclient
import nbformat
import pytest
from support import REPOSITORY, SQUARES

import gradmark

EXAMPLES = REPOSITORY / "examples"
OK, NO = "ok", "unsupported"
EXPECTED = {
    "softplus.py --size tiny": {
        "autograd-reverse": [OK, OK],
        "numba-rule": [OK],
        "numpy-rule": [OK],
    },
    "jax_and_torch.py": {"jax-reverse": [OK], "torch-reverse": [OK], "autograd-reverse": [OK]},
    "torch_module.py --dtype float32": {
        "torch-reverse": [OK],
        "torch-compile": [OK],
        "torch-forward": [NO],
    },
    "torch_function.py --param n=9": {"torch-reverse": [OK, OK], "torch-forward": [NO, OK]},
    "equinox_model.py --param width=4": {"jax-reverse": [OK], "jax-forward": [OK]},
    "jacobian.py --op jacobian --size tiny": {"autograd-forward": [OK], "numpy-rule": [OK]},
    "per_example.py --param n=4": {"torch-reverse": [OK] * 3},
    "jax_custom_vjp.py": {"jax-reverse": [OK], "jax-forward": [NO]},
}
ACCELERATED = ["accelerate_scan.py", "accelerate_torch.py"]


def test_no_example_is_left_out():
    scripts = {"from_a_script.py", "accelerate_numpyro.py", *ACCELERATED}
    tested = {arguments.split()[0] for arguments in EXPECTED} | scripts
    needs_a_download = {"distilgpt2.py"}  # test_real_models.py has a small one of its kind
    assert {path.name for path in EXAMPLES.glob("*.py")} == tested | needs_a_download


@pytest.mark.parametrize(("arguments", "expected"), EXPECTED.items(), ids=list(EXPECTED))
def test_example(project, arguments, expected):
    cells = project.cells(f"check --problem {EXAMPLES}/{arguments} --backend {','.join(expected)}")
    statuses = {name: [c["status"] for c in cells if c["backend"] == name] for name in expected}
    assert statuses == expected, [cell["reason"] for cell in cells]
    assert [note for cell in cells for note in cell["notes"]] == []
    norms = [cell["derivative_norm"] for cell in cells if cell["status"] == OK]
    assert norms == pytest.approx([norms[0]] * len(norms), rel=1e-4)


@pytest.fixture
def output_of(tmp_path, monkeypatch, capsys):
    """What an example prints, when it starts without any cached kernel."""
    monkeypatch.setenv("GRADMARK_CACHE_DIR", str(tmp_path))

    def run(name):
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("name", ACCELERATED)
def test_an_accelerated_job_lowers_its_loss(name, output_of):
    shown = output_of(name)
    # A kernel is raced only once it is checked. Whether it wins depends on the machine.
    assert "as fast" in shown
    losses = [float(line.split()[-1]) for line in shown.splitlines() if line.startswith("step")]
    assert losses[-1] < 0.95 * losses[0]


@pytest.mark.slow
def test_an_accelerated_sampler_finds_what_its_data_were_made_with(output_of):
    shown = output_of("accelerate_numpyro.py")
    assert "as fast" in shown
    mean, deviation = map(float, shown.partition(" floor ")[2].split()[:2])
    assert mean == pytest.approx(0.2, abs=3 * deviation) and deviation < 0.1


def test_a_script_without_a_main_guard(project):
    command = [sys.executable, EXAMPLES / "from_a_script.py"]
    shown = subprocess.check_output(command, cwd=project.folder, text=True)
    assert shown.count("rosenbrock n=100: gradient") == 1
    frame = gradmark.load(next(project.folder.glob(".gradmark/runs/*"))).to_frame()
    assert sorted(frame.query("backend == 'autograd-reverse'")["param_n"]) == [10, 100]
    assert (frame["time_s"] > 0).all()
    assert "__main__" in project.refusal(f"run --problem {EXAMPLES}/from_a_script.py")


def test_a_notebook_shows_a_table(project):
    run = "squares.rule(name='<b>')(lambda xp, x: (x @ x, 2 * x))\n"
    run += "gradmark.run(squares, 'numpy', quick=True)"
    notebook = nbformat.v4.new_notebook(
        cells=[nbformat.v4.new_code_cell(c) for c in (SQUARES, run)]
    )
    where = {"metadata": {"path": str(project.folder)}}
    nbclient.NotebookClient(notebook, timeout=120, resources=where).execute()
    shown = notebook.cells[-1].outputs[-1]["data"]
    assert "<table>" in shown["text/html"]
    assert "&lt;b&gt;" in shown["text/html"]
    assert "Only numpy-rule is ranked" in shown["text/plain"]


@pytest.fixture(scope="module")
def with_plug_in(tmp_path_factory):
    """Installed apart, so that `--backend all` stays the same in the other tests."""
    if sys.platform != "linux":
        pytest.skip("the dev extra has MLX on Linux alone")
    folder = tmp_path_factory.mktemp("plug-in")
    source = shutil.copytree(EXAMPLES / "gradmark-mlx", folder / "source")
    install = "-m pip install --quiet --no-deps --no-build-isolation --no-index --target".split()
    subprocess.run([sys.executable, *install, folder / "site", source], check=True)
    return {"PYTHONPATH": str(folder / "site")}


def test_a_plug_in_runs_the_built_in_problems(project, with_plug_in):
    command = "--size tiny --backend mlx --dtype float32 --quick"
    cells = project.cells(f"run --problem trimap {command}", env=with_plug_in)
    assert {c["backend"]: c["status"] for c in cells} == dict.fromkeys(
        ["mlx-reverse", "mlx-forward", "mlx-rule"], OK
    )
    assert "mlx-reverse" in project.bench("list --problem gemm", env=with_plug_in).stdout


CONFORMANCE = """
import json, gradmark
reports = [gradmark.check_backend(name, "float32") for name in ("mlx-reverse", "mlx-forward")]
print(json.dumps([[(r.status, r.case.expression, r.reason) for r in each] for each in reports]))
"""


def test_a_plug_in_passes_the_conformance_suite(with_plug_in):
    command = [sys.executable, "-c", CONFORMANCE]
    reverse, forward = json.loads(subprocess.check_output(command, env=os.environ | with_plug_in))
    for results in (reverse, forward):
        assert [each for each in results if each[0] == "failed"] == []
        assert sum(each[0] == OK for each in results) > 200
        assert any("MLX lacks xp.gammaln" in each[2] for each in results)


def test_a_broken_plug_in_is_left_out_with_a_warning(project):
    project.write("site/bad-1.dist-info/METADATA", "Name: bad\nVersion: 1\n")
    project.write("site/bad-1.dist-info/entry_points.txt", "[gradmark.backends]\nbad = gone:ALL\n")
    done = project.bench("list --problem gemm", env={"PYTHONPATH": "site"})
    assert "gone:ALL is left out" in done.stderr
    assert "jax-reverse" in done.stdout
