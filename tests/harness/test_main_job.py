"""The built-in problems on the real frameworks."""

import pytest
from support import SQUARES

BACKENDS = """
    jax-reverse jax-eager torch-reverse torch-compile autograd-reverse
    jax-forward torch-forward autograd-forward numba-rule numpy-rule jax-rule torch-rule numba-fused
""".split()
COMPILERS = {"jax-reverse", "jax-forward", "jax-rule", "torch-compile", "numba-rule", "numba-fused"}


def test_trimap_on_all_thirteen_backends(forking):
    shown = forking.bench("run --problem trimap --backend all --out run.jsonl").stdout
    assert [line["kind"] for line in forking.lines("run.jsonl")[:2]] == ["run", "environment"]
    cells = {cell["backend"]: cell for cell in forking.lines("run.jsonl", "cell")}
    assert sorted(cells) == sorted(BACKENDS)
    exact = cells["numba-rule"]
    for name, cell in cells.items():
        assert cell["status"] == "ok" or (cell["status"], cell["mode"]) == ("estimated", "forward")
        assert cell["time_ci_s"][0] < cell["time_s"] < cell["time_ci_s"][1]
        assert cell["value"] == pytest.approx(exact["value"], rel=1e-12)
        assert cell["rel_error"] < 1e-9
        assert cell["inputs_digest"] == exact["inputs_digest"]
        assert cell["peak_bytes"] >= 300 * 2 * 8  # the gradient itself
        assert cell["value_time_s"] > 0
        assert (cell["compiles"] == 1) == (name in COMPILERS)
        assert cell["patches"] == []
        assert name in shown
    assert max(map(len, shown.splitlines())) <= 100
    assert "\x1b" not in shown
    assert "the fastest AD backend" in " ".join(shown.split())


@pytest.mark.parametrize("problem", ["trimap", "gemm", "contraction", "embedding"])
def test_no_built_in_cell_is_wrong_in_float32(project, problem):
    backends = "jax-reverse,torch-reverse,autograd,numba-rule,numpy"
    cells = project.cells(f"check --problem {problem} --backend {backends} --dtype float32")
    lacking = [(c["variant"], c["mode"]) for c in cells if c["status"] not in ("ok", "estimated")]
    assert lacking == ([("custom_vjp", "forward")] if problem in ("gemm", "contraction") else [])
    whole = [cell for cell in cells if cell["status"] == "ok"]
    assert {cell["check"] for cell in whole} == {"full"}
    assert not [note for cell in whole for note in cell["notes"] if "float64 gradient" not in note]
    for estimate in (cell for cell in cells if cell["status"] == "estimated"):
        assert estimate["check"] == "partial"
        notes = [note for note in estimate["notes"] if "float64 gradient" not in note]
        assert notes == ["only the entries that it computed are checked"]


def test_the_value_operator_runs_on_rule_backends_too(project):
    cells = project.by(
        "backend", "check --problem gemm --op value --backend rule --variant gemm,blas_value"
    )
    assert {name: cell["status"] for name, cell in cells.items()} == dict.fromkeys(
        BACKENDS[8:12], "ok"
    )
    assert {cell["derivative_norm"] for cell in cells.values()} == {None}


def test_a_users_file_with_every_kind_of_rule(forking):
    forking.write("helper.py", "FACTOR = 2.0")
    forking.write(
        "random.py",  # a name that must not replace the real module
        """
        import numba, numpy as np, gradmark
        from helper import FACTOR

        def inputs(rng, shape=(3, 2)):
            layers = {"w": rng.normal(size=shape), "b": [rng.normal(size=2)]}
            return {"layers": layers, "gain": 1.5, "power": 2, "unused": rng.normal(size=3)}

        @gradmark.problem(inputs, wrt=("layers", "gain", "unused"))
        def net(xp, layers, gain, power):
            return gain * xp.sum(layers["w"] ** power) + xp.sum(layers["b"][0])

        @net.rule
        def by_hand(xp, layers, gain, unused):
            w, b = layers["w"], layers["b"][0]
            slopes = {"b": [xp.ones_like(b)], "w": FACTOR * gain * w}
            return net(xp, layers, gain, 2), (slopes, xp.sum(w * w), xp.zeros_like(unused))

        @gradmark.problem(lambda rng: {"x": rng.normal(size=5)}, wrt="x")
        def cubes(xp, x):
            return xp.sum(x**3)

        @cubes.rule(using="numba")
        @numba.njit("Tuple((f8, f8[:]))(f8[:])", cache=True)
        def fused(x):
            return np.sum(x**3), 3 * x**2
        """,
    )
    backends = "jax-reverse,jax-rule,torch-reverse,torch-forward,autograd,numpy,numba-rule"
    cells = forking.by("backend", f"check --problem random.py:net --backend {backends}")
    assert "add @net.rule" in cells.pop("numba-rule")["reason"]
    assert {cell["status"] for cell in cells.values()} == {"ok"}
    norms = [cell["derivative_norm"] for cell in cells.values()]
    assert norms == pytest.approx([norms[0]] * 7)

    for _ in range(2):  # its cache must be cold the second time too
        [cell] = forking.cells("run --problem random.py:cubes --backend numba-rule --quick")
        assert (cell["status"], cell["compiles"]) == ("ok", 1)
    assert not (forking.folder / "__pycache__").exists()


def test_sweeps_multiply_out_and_choices_share_a_group(project):
    shown = project.bench(
        "check --problem contraction --size tiny --backend numpy --param l=2,3e0 "
        "--param layout=ijkl,lkji --dtype float32,float64 --out run.jsonl"
    ).stdout
    assert len(project.lines("run.jsonl", "cell")) == 8
    assert shown.count("contraction j=3 k=4 l=") == 4
    assert shown.count("by_hand layout=lkji") == 4


def test_a_missing_framework_is_a_row_that_says_how_to_install_it(project):
    project.write("p.py", SQUARES)
    project.write("hidden/jax.py", "raise ModuleNotFoundError(\"No module named 'jax'\")")
    command = "check --problem p.py --env PYTHONPATH=hidden --backend jax-reverse"
    cells = project.by("backend", f"{command},autograd-reverse")
    assert cells["jax-reverse"]["status"] == "unavailable"
    assert "pip install" in cells["jax-reverse"]["reason"]
    project.bench(command, status=1)  # nothing was measured
