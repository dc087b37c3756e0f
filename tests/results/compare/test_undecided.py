"""When a gate may pass a cell that it has not cleared, and how it says so."""

import json
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats
from support import make_cell

from gradmark.cli.gate_command import Destinations
from gradmark.reports.html.fragment import run_fragment
from gradmark.reports.text import changes
from gradmark.reports.text.annotations import annotations
from gradmark.results.compare import verdicts
from gradmark.results.compare.sequential import Stage, decide
from gradmark.results.compare.stored_runs import compare_runs
from gradmark.results.compare.thresholds import DEFAULTS
from gradmark.results.record.comparison import (
    METRICS,
    Change,
    ComparisonSet,
    LineChange,
    OperationChange,
)
from gradmark.results.record.header import GateHeader, GatePlan, Header
from gradmark.results.record.json_forms import comparison_json, read_comparison
from gradmark.results.record.run import GateRun, Run

STEADY = Change("unchanged", 1.0, [0.99, 1.01], 1.05)


def compared(backend="jax-reverse", **given):
    cell = make_cell(backend)
    return verdicts.with_numbers(cell, cell, dict.fromkeys(METRICS, STEADY) | given)


def up_to(high, metric="time", base=1.0):
    """Of two equal sides, so noisy that Student's interval ends at `high`."""
    spread = np.log(high) / (stats.t.ppf(0.99, 4) * np.sqrt(2 / 3))
    values = base * np.exp([-spread, 0, spread])
    return decide([(values, values)], DEFAULTS[metric], Stage(1, 1))


def beside_a_steady_cell(comparison):
    return ComparisonSet([compared("torch-reverse"), comparison], "base", "head")


@pytest.mark.parametrize(
    ("metric", "base", "high", "verdict"),
    [
        ("time", 1.0, 1.04, "pass"),
        ("time", 1.0, 1.24, "inconclusive"),
        ("time", 1.0, 1.26, "fail"),
        ("time", 1e-6, 1.9, "inconclusive"),  # the floor of 0.2 µs is 20% of it
        ("time", 1e-6, 2.1, "fail"),
        ("memory", 1e9, 1.26, "fail"),
        ("compile", 10.0, 2.2, "inconclusive"),
        ("compile", 10.0, 2.3, "fail"),
    ],
)
def test_an_undecided_metric_must_rule_out_five_thresholds(metric, base, high, verdict):
    findings = beside_a_steady_cell(compared(**{metric: up_to(high, metric, base)}))
    assert findings.verdict == verdict
    assert bool(changes.warnings(findings)) == (verdict == "inconclusive")


def test_each_undecided_metric_counts_and_one_without_an_interval_rules_nothing_out():
    assert beside_a_steady_cell(compared(time=up_to(1.1), memory=Change())).verdict == "fail"


@pytest.mark.parametrize(
    ("base", "head", "verdict", "outcome"),
    [
        ("error", "ok", "inconclusive", "fail"),
        ("crashed", "ok", "inconclusive", "fail"),
        ("unavailable", "ok", "inconclusive", "fail"),
        ("timeout", "timeout", "inconclusive", "fail"),
        ("wrong", "oom", "inconclusive", "fail"),
        (None, "timeout", "inconclusive", "fail"),
        (None, "oom", "inconclusive", "fail"),
        ("ok", "timeout", "broken", "fail"),
        ("ok", "oom", "broken", "fail"),
        ("ok", "unavailable", "broken", "fail"),
        ("ok", "estimated", "inconclusive", "fail"),
        ("estimated", "ok", "inconclusive", "fail"),
        ("timeout", "ok", "new", "pass"),
        (None, "ok", "new", "pass"),
        ("unavailable", "unavailable", "skipped", "pass"),
        ("estimated", "estimated", "skipped", "warns"),
        ("ok", None, "removed", "warns"),
    ],
)
def test_a_cell_without_figures(base, head, verdict, outcome):
    sides = (status and make_cell(time_s=1.0, status=status) for status in (base, head))
    comparison = verdicts.without_numbers(*sides)
    findings = beside_a_steady_cell(comparison)
    assert comparison.verdict == verdict
    assert ("warns" if changes.warnings(findings) else findings.verdict) == outcome


def test_estimates_that_are_far_apart_decide():
    slow, quick = (make_cell(time_s=seconds, status="estimated") for seconds in (30.0, 1.0))
    assert verdicts.without_numbers(quick, slow).verdict == "regressed"
    assert verdicts.without_numbers(slow, make_cell(time_s=1.0)).verdict == "improved"


@pytest.mark.parametrize(
    ("high", "status", "label", "level", "element"),
    [(1.2, 0, "warning", "warning", "skipped"), (1.3, 1, "fail", "error", "failure")],
)
def test_every_output_shows_it(high, status, label, level, element, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    findings = beside_a_steady_cell(compared(time=up_to(high)))
    words = f"its time may have risen by up to {high - 1:.0%}"
    markdown, junit = tmp_path / "summary.md", tmp_path / "junit.xml"

    assert Destinations(False, markdown, junit).publish(findings) == status
    shown = " ".join(capsys.readouterr().out.split())
    assert f"{label}: p f jax-reverse: {words}" in shown
    assert f"::{level} title=p f jax-reverse is inconclusive::p f jax-reverse: {words}" in shown
    assert f"**{label}** p f jax-reverse: {words}" in markdown.read_text()
    assert words in ElementTree.parse(junit).find(f".//{element}").get("message")

    Destinations(True, None, None).publish(findings)
    found = json.loads(capsys.readouterr().out)
    assert [words in each for each in found["warnings"]] == ([] if status else [True])
    assert found["cells"][0]["too_uncertain"] == bool(status)


def test_a_regression_is_annotated_on_the_lines_that_grew_most():
    worse = Change("regressed", 2.0, [1.9, 2.1], 1.05)
    comparison = replace(
        compared(time=worse, memory=worse),
        changes=[OperationChange("exp", "forward", "p.py:3", 1e-3, 3e-3)],
        saved=[LineChange("p.py:4", 0, 2048)],
        traced=[LineChange("p.py:5", 1, 2)],
    )
    time, memory = annotations(beside_a_steady_cell(comparison), lambda file: f"src/{file}")
    assert time.startswith("::error file=src/p.py,line=3,title=p f jax-reverse%3A operations")
    assert time.endswith("This line: exp takes +2.0 ms")
    assert "line=4" in memory and memory.endswith("This line: +2.00 KiB")


def test_a_stored_gate_keeps_its_verdict():
    def stored(line):
        header = GateHeader(gate=GatePlan(base="a", head="b", comparisons=1))
        return GateRun(Path("gate"), header, comparisons=[read_comparison(line)])

    line = comparison_json(compared(time=up_to(3.0)))
    assert stored(line).comparison_set.verdict == "fail"
    del line["too_uncertain"]  # as the first releases wrote it
    assert stored(line).comparison_set.verdict == "inconclusive"
    assert "may have risen by up to 200%" in run_fragment(stored(line))


def run_of(time_s=1.0, cpu="A", margin=0.03):
    figures = {"peak_bytes": 10**6, "compile_s": 1.0, "memory_method": "memray"}
    cell = make_cell(time_s=time_s, margin=margin, environment="e", **figures)
    unfinished = make_cell("jax-forward", status="timeout")
    return Run(Path("run"), Header(), {"e": {"id": "e", "cpu": cpu}}, [cell, unfinished])


@pytest.mark.parametrize(
    ("head", "verdict"),
    [
        (run_of(1.0), "inconclusive"),
        (run_of(1.3), "inconclusive"),
        (run_of(1.3, cpu="B"), "inconclusive"),
        (run_of(30.0, cpu="B"), "fail"),
        (run_of(2.0, margin=0.9), "fail"),
    ],
)
def test_stored_times_pass_with_a_warning_as_far_as_drift_explains_them(head, verdict):
    findings = compare_runs(run_of(), head, lambda cell: DEFAULTS)
    assert {each.verdict for each in findings.comparisons} == {"inconclusive"}
    assert findings.verdict == verdict
    assert len(changes.warnings(findings)) == (1 if verdict == "fail" else 2)
    assert replace(findings, strict=True).verdict == "fail"
