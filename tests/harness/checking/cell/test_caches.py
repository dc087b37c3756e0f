"""Code that keeps answers is judged by its results, and timed on inputs that it has not seen."""

import pytest
from support import SQUARES

pytestmark = pytest.mark.usefixtures("clock")  # only a sleep takes time

WORK_S = 0.02
KEEPERS = f"""
import time
WORK_S, last, every = {WORK_S}, {{}}, {{}}

def work(x):
    time.sleep(WORK_S)
    return x @ x + np.ones(1 << 17)[0] - 1, 2 * x

@squares.rule(using="numpy")
def keeps_the_last(x):
    if not np.array_equal(last.get("x"), x):
        last.update(x=x.copy(), answer=work(x))
    return last["answer"]

@squares.rule(using="numpy")
def keeps_them_all(x):
    if x.tobytes() not in every:
        every[x.tobytes()] = work(x)
    return every[x.tobytes()]

@squares.rule(using="numpy")
def warm_started(x):
    distance = np.linalg.norm(x - last.get("start", 0)) / np.linalg.norm(x)
    last["start"] = x.copy()
    if distance > 0.5:
        return work(x)
    time.sleep(WORK_S / 2 if distance else 0)
    return x @ x, 2 * x
"""


def test_a_check_passes_right_answers_however_quickly_they_come(project):
    project.write("p.py", SQUARES, KEEPERS)
    cells = project.cells("check --problem p.py --backend numpy-rule")
    assert [(cell["status"], cell["check"]) for cell in cells] == [("ok", "full")] * 3


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_the_time_and_the_memory_are_those_of_a_call_at_new_inputs(project, dtype):
    project.write("p.py", SQUARES, KEEPERS)
    cells = project.cells(f"run --problem p.py --backend numpy-rule --dtype {dtype}")
    assert len(cells) == 3
    for cell in cells:
        assert (cell["status"], cell["check"]) == ("ok", "full")
        assert cell["time_s"] >= WORK_S
        assert cell["peak_bytes"] >= 8 << 17
        assert "each timed call has new ones" in " ".join(cell["notes"])


def test_a_slow_call_is_not_timed_on_its_warm_start(project):
    variant = """
        import time
        from autograd.tracer import getval
        seen = set()

        @squares.variant(using="autograd")
        def solves(x):
            key = str(getval(x))
            time.sleep(0.31 if key in seen else 0.9)
            seen.add(key)
            return x @ x
        """
    project.write("p.py", SQUARES, variant)
    run = "run --problem p.py --backend autograd-reverse --variant solves --quick"
    [cell] = project.cells(run)
    assert cell["time_s"] >= 0.9


def test_a_variant_with_a_slow_first_call_is_not_timed_on_its_cache(project):
    variant = """
        import time
        seen = set()

        @squares.variant(using="torch")
        def prepares(x):
            if (key := x.detach().numpy().tobytes()) not in seen:
                time.sleep(0.02 if seen else 0.4)
                seen.add(key)
            return x @ x
        """
    project.write("p.py", SQUARES, variant)
    [cell] = project.cells("run --problem p.py --backend torch-reverse --variant prepares")
    assert cell["time_s"] >= 0.02
    assert cell["value_time_s"] >= 0.02


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_cache_with_a_loose_key_is_wrong(project, dtype):
    loose = """
        kept = {}

        @squares.rule(using="numpy")
        def tolerant(x):
            if not np.allclose(kept.get("x", np.inf), x, rtol=0.01):
                kept.update(x=x.copy(), answer=(x @ x, 2 * x))
            return kept["answer"]
        """
    project.write("p.py", SQUARES, loose)
    [cell] = project.cells(f"check --problem p.py --backend numpy-rule --dtype {dtype}", 1)
    assert "the same answer at nearby inputs" in cell["reason"]
