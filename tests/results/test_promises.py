"""What the manual shows keeps working, and every release's records open whole.

A name leaves these lists only together with an upgrade step in CHANGELOG.md. A record never leaves.
"""

import inspect
import json
import re

import pytest
import typer
from support import REPOSITORY, SQUARES

import gradmark
from gradmark.cli.app import app
from gradmark.diagnostics.wording import TEMPLATES
from gradmark.plan.api_arguments import KEYWORDS
from gradmark.problems.definition import Problem
from gradmark.results.record.json_forms import (
    bisection_json,
    cell_json,
    comparison_json,
    header_line,
    revision_gate_json,
    to_json,
)
from gradmark.results.record.run import AdviceRun, BisectionRun, GateRun

RECORDS = sorted((REPOSITORY / "tests/records").glob("*.jsonl"))

ARGUMENTS = {
    gradmark.problem: "inputs wrt sizes choices name using tolerance has_aux op batch surrogate",
    gradmark.measure: "f args wrt kwargs has_aux batch",
    gradmark.accelerate: "f args wrt kwargs has_aux",
    gradmark.advise: "f args wrt kwargs has_aux batch budget out progress",
    gradmark.run: "problem backend out progress scheduler client",
    gradmark.load: "path",
    gradmark.read_data: "path label",
    gradmark.check_backend: "name dtype",
    gradmark.make_xp: "title library members",
    gradmark.xp_of: "framework dtype device",
    gradmark.Backend: "name family mode summary compiled",
    gradmark.Family: "name adapter install has_xp devices",
    gradmark.Run.to_frame: "self",
    Problem.variant: "self function name using",
    Problem.rule: "self function name using op device",
    **dict.fromkeys(
        [Problem.workload, Problem.score, Problem.cost, Problem.sparsity], "self function"
    ),
    gradmark.Adapter.jvp: "self f primals tangents",
    gradmark.Adapter.vjp: "self f primals",
    gradmark.Adapter.gradient: "self objective",
}
NAMES = """
    Adapter Backend Family Problem Run UnsupportedError UsageError check_backend load make_xp
    problem read_data run measure advise accelerate
"""
SELECTING = "problem backend variant op size param option dtype threads device seed env timeout"
SELECTING += " max-memory out json tolerance no-check quick surrogate"
FLAGS = {
    **dict.fromkeys(["run", "check", "profile"], f"{SELECTING} resume scheduler"),
    "gate": f"{SELECTING} base base-python base-env threshold budget strict markdown junit"
    " scheduler",
    "bisect": f"{SELECTING} package threshold budget resume markdown",
    "advise": f"{SELECTING} budget markdown",
    "derive": "problem out for dtype param",
    "gradbench": "backend threads timeout max-memory",
    "compare": "threshold strict markdown junit json",
    "report": "out plots open",
    "export": "format out",
    "list": "problem json",
    "install": "dry-run upgrade remove python",
}
BACKENDS = """
    jax-reverse jax-eager torch-reverse torch-compile autograd-reverse jax-forward torch-forward
    autograd-forward numba-rule numpy-rule jax-rule torch-rule numba-fused
"""
PARAMETERS = {
    "trimap": "data label n dim inliers outliers random iterations",
    "gemm": "m k n",
    "contraction": "i j k l layout",
    "embedding": "vocab width batch length indices",
    "nested": "hidden points",
    "mixture": "points components steps padding",
    "gmm": "d k n m gamma",
    "ode": "n steps",
    "brusselator": "n",
    "kalman": "steps states observed",
    "hmm": "steps states",
    "lse": "n",
    "llsq": "n m",
    "lstm": "layers length bits",
    "kmeans": "n k d",
    "ba": "n m p",
    "ht": "n vertices",
    "det": "n",
    "particle": "dt",
    "saddle": "d rate",
    "an_ode": "n steps",
}


def test_the_python_names_and_arguments():
    assert set(NAMES.split()) <= set(gradmark.__all__)
    assert all(getattr(gradmark, name) for name in gradmark.__all__)
    for function, arguments in ARGUMENTS.items():
        promised = arguments.split()
        assert list(inspect.signature(function).parameters)[: len(promised)] == promised
    keywords = "variant op size params options dtype threads device seed env timeout max_memory"
    keywords += " tolerance check quick surrogate"
    assert set(keywords.split()) <= KEYWORDS.keys()


def test_the_commands_and_their_flags():
    commands = typer.main.get_command(app).commands
    for name, flags in FLAGS.items():
        offered = {flag for parameter in commands[name].params for flag in parameter.opts}
        assert {f"--{flag}" for flag in flags.split()} <= offered


def test_the_backends_operators_and_problems(project):
    listed = project.json("list")
    assert set(BACKENDS.split()) <= {backend["name"] for backend in listed["backends"]}
    operators = "value gradient jvp vjp pullback jacobian hvp hessian workload step per-example"
    assert set(operators.split()) <= set(listed["ops"])
    problems = {problem["name"]: problem for problem in listed["problems"]}
    for name, parameters in PARAMETERS.items():
        assert set(parameters.split()) <= problems[name]["parameters"].keys()
        assert {"tiny", "default", "large"} <= problems[name]["sizes"].keys()


def lines_of(record, kind):
    lines = map(json.loads, record.read_text().splitlines())
    return [
        {k: v for k, v in line.items() if k != "kind"} for line in lines if line["kind"] == kind
    ]


def test_todays_json_has_every_field_of_the_stored_records(project):
    project.write("p.py", SQUARES)
    today = project.json("check --problem p.py --backend autograd-reverse")
    for record in RECORDS:
        of_other_commands = {"gate", "bisect", "advised"}
        assert lines_of(record, "run")[0].keys() - of_other_commands <= today["run"].keys()
        for cell in lines_of(record, "cell"):
            assert cell.keys() - {"artifacts"} <= today["cells"][0].keys()


def loaded_lines(run):
    lines = {
        "run": [header_line(run.header)],
        "cell": [cell_json(cell) | {"artifacts": [*cell.arrays]} for cell in run.cells],
        "excerpt": to_json(run.excerpts),
        **{kind: [] for kind in ("comparison", "step", "bisection", "advice")},
    }
    if isinstance(run, GateRun):
        lines["comparison"] = [comparison_json(each) for each in run.comparisons]
    elif isinstance(run, BisectionRun):
        lines["step"] = [revision_gate_json(step) for step in run.steps]
        lines["bisection"] = [bisection_json(run.bisection)]
    elif isinstance(run, AdviceRun):
        lines["advice"] = [to_json(run.consultation)]
    return lines


def is_kept(stored, now):
    """A later version may add fields, at any depth."""
    if isinstance(stored, dict):
        return all(key in now and is_kept(value, now[key]) for key, value in stored.items())
    if isinstance(stored, list):
        return len(stored) == len(now) and all(map(is_kept, stored, now))
    return stored == now


@pytest.mark.parametrize("record", RECORDS, ids=lambda path: path.stem)
def test_a_stored_record_opens_whole(project, record):
    run = gradmark.load(record)
    assert isinstance(run, gradmark.Run)
    assert (run.warnings, run.shortfall) == ([], [])
    for kind, loaded in loaded_lines(run).items():
        for stored, now in zip(lines_of(record, kind), loaded, strict=True):
            assert is_kept(stored, json.loads(json.dumps(now))), kind
    arrays = [array.to_numpy() for cell in run.cells for array in cell.arrays.values()]
    assert [list(each.shape) for each in arrays] == [
        a["shape"] for a in lines_of(record, "artifact")
    ]
    first = (lines_of(record, "cell") or lines_of(record, "step"))[0]
    assert first["backend"] in repr(run)
    project.bench(f"report {record}")
    assert first["problem"] in (project.folder / "report.html").read_text()


def test_the_codes_that_the_manual_lists_are_still_worded():
    section = (REPOSITORY / "docs/record.md").read_text().partition("## Diagnostics")[2]
    rows = re.findall(r"^\| (`.*?`) \|", section.partition("\n## ")[0], re.MULTILINE)
    codes = set(re.findall(r"`(.*?)`", " ".join(rows)))
    assert "starved" in codes and codes <= TEMPLATES.keys()


def test_a_stored_diagnostic_gives_a_script_its_fields_and_its_line():
    run = gradmark.load(REPOSITORY / "tests/records/schema-1-gate-diagnostics.jsonl")
    [broken] = (each for each in run.comparisons if each.verdict == "broken")
    raised = broken.find("exception")
    assert (raised.fields["type"], raised.line) == ("TypeError", "loss.py:18")
    assert [cell.find("exception") for cell in run.cells if cell.reason] == [raised]
