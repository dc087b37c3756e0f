"""The same inputs get the same verdict on any machine, and beside any other cell."""

import ast
import itertools

import checking
import numpy as np
import pytest
from support import REPOSITORY

from gradmark.checking.reference import budget
from gradmark.problems.definition import Implementation
from gradmark.problems.inputs.values import InputValues

# A kink, a wrong array and a wrong factor each need a long search.
KINKED = """
import time, numpy as np, gradmark

def inputs(rng):
    x = np.where(np.arange(40) % 4, rng.normal(size=40), 0.0)
    return {"x": x, "y": rng.normal(size=5)}

@gradmark.problem(inputs, wrt=("x", "y"))
def f(xp, x, y):
    with open("evaluations", "a") as evaluations:
        evaluations.write(".")
    time.sleep(SECONDS)
    return xp.sum(xp.maximum(x, 0)) + xp.sum(xp.sin(y))

def add(name, at_zero=0, of_y=1, of_all=1):
    def rule(x, y):
        slopes = np.where(x == 0, at_zero, 1.0 * (x > 0)), of_y * np.cos(y)
        return np.maximum(x, 0).sum() + np.sin(y).sum(), tuple(of_all * it for it in slopes)
    f.rule(name=name, using="numpy")(rule)

add("sound")
add("steep", at_zero=7)
add("flipped", of_y=-1)
add("doubled", of_all=2)
"""
CHECK = "check --problem p.py --backend numpy-rule"


def verdicts(project, command, status=1):
    cells = project.by("variant", command, status)
    fields = "status", "check", "reason", "notes", "rel_error"
    return {name: [cell[field] for field in fields] for name, cell in cells.items()}


def test_a_slow_machine_takes_the_very_same_steps(project, clock):
    found = []
    for seconds, timeout in [(0, 5), (3, 1_000_000)]:
        project.write("p.py", f"SECONDS = {seconds}", KINKED)
        log = project.write("evaluations", "")
        found.append((verdicts(project, f"{CHECK} --timeout {timeout}"), len(log.read_text())))
    assert found[0] == found[1]
    assert [each[0] for each in found[0][0].values()].count("wrong") == 3


def test_nothing_in_the_check_can_read_a_clock():
    harness = REPOSITORY / "harness"
    files = [*(harness / "checking").rglob("*.py"), harness / "measuring/references.py"]
    files += [harness / f"worker/{name}.py" for name in ("reference_session", "inputs", "examiner")]
    for path in files:
        imports = [
            node
            for node in ast.walk(ast.parse(path.read_text("utf-8")))
            if isinstance(node, ast.Import | ast.ImportFrom)
        ]
        names = {alias.name for node in imports for alias in node.names}
        names |= {getattr(node, "module", "").rpartition(".")[2] for node in imports}
        assert not names & {"clock", "datetime", "time", "timeit", "timing"}, path


def test_a_cell_gets_the_same_verdict_alone_as_among_others(project):
    project.write("p.py", "SECONDS = 0", KINKED)
    together = verdicts(project, CHECK)
    for name, verdict in together.items():
        status = 0 if name == "sound" else 1
        assert verdicts(project, f"{CHECK} --variant {name}", status) == {name: verdict}


@pytest.mark.parametrize("evaluations", [40, 1600])
def test_the_order_of_the_cells_changes_nothing_even_once_the_budget_is_used_up(
    evaluations, monkeypatch
):
    monkeypatch.setattr(budget, "ALLOWANCES", [budget.Allowance(np.inf, 2, evaluations, 20)])
    timed, other = (
        InputValues({"p": list(np.random.default_rng(seed).normal(size=(16, 3)))}, ("p",))
        for seed in range(2)
    )

    def loss(xp, p):
        return sum(xp.sum(xp.sin(each)) for each in p)

    def flipping(bad):
        def rule(xp, p):
            return loss(xp, p), [-np.cos(x) if at == bad else np.cos(x) for at, x in enumerate(p)]

        return Implementation("rule", rule, "rule", op="gradient")

    outcomes = []
    for order in itertools.permutations([None, 2, 13]):
        points = checking.reference(loss, "gradient", timed.cast("float64"), other.cast("float64"))
        outcomes.append({bad: vars(checking.check_against(points, flipping(bad))) for bad in order})
    assert all(each == outcomes[0] for each in outcomes)
    assert [bool(each["fault"]) for each in outcomes[0].values()] == [False, True, True]
    is_named_alone = "of p[13] is off" in outcomes[0][13]["fault"]
    assert is_named_alone == (evaluations == 1600)


def test_the_references_framework_does_not_depend_on_the_cells(project):
    source = """
    import numpy as np, gradmark

    @gradmark.problem(lambda rng: {"x": rng.normal(size=4)}, wrt="x")
    def f(xp, x):
        return xp.sum(x.at[0].set(0) ** 2)  # only JAX can run it

    f.rule(name="by_hand", using="numpy")(lambda x: (x[1:] @ x[1:], 2 * x * (np.arange(4) > 0)))
    """
    project.write("p.py", source)
    alone = verdicts(project, CHECK, 0)["by_hand"]
    assert alone[:2] == ["ok", "full"]
    assert verdicts(project, f"{CHECK},jax-eager", 0)["by_hand"] == alone


def test_a_timeout_that_ends_one_cells_check_says_so_and_costs_no_other(project, clock):
    project.write("p.py", "SECONDS = 1", KINKED.replace("np.arange(40) % 4", "True"))
    cells = verdicts(project, f"{CHECK} --variant flipped,sound --timeout 15")
    assert cells["sound"][:2] == ["ok", "full"]
    assert cells["flipped"][:2] == ["ok", "none"]
    assert "the reference ran out of time" in " ".join(cells["flipped"][3])
    assert "--timeout" in " ".join(cells["flipped"][3])
