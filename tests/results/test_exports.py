"""Each format is read back by the kind of program that it is meant for."""

import csv
import io
import subprocess
import sys
from contextlib import closing
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from support import SQUARES, make_cell, strict_json

from gradmark.results.record import store
from gradmark.results.record.header import Header
from gradmark.results.record.run import Run

NASTY = '=cmd|"/c" <b>*x*</b> [a](http://b) `c` @team \x00\n# 損'


@pytest.fixture
def stored(project):
    timed = {"samples": [[2e-3, 3e-3, 4e-3]], "peak_bytes": 4096, "compile_s": 0.5, "compiles": 1}
    cells = [
        make_cell("jax-reverse", 2e-3, variant=NASTY, value=-1.5, **timed),
        make_cell("jax-forward", 1.0, status="estimated", reason="slow"),
        make_cell("numpy-rule", status="wrong", reason=NASTY),
        make_cell("torch-rule", status="timeout", reason="slow"),
    ]
    with closing(store.Writer.create(Run(project.folder / "r.jsonl", Header()))) as writer:
        writer.append_cells(cells)
    return project


def exported(project, form):
    return project.bench(f"export r.jsonl --format {form}").stdout


def test_csv_holds_no_formula_and_no_false_zero(stored):
    rows = list(csv.DictReader(io.StringIO(exported(stored, "csv"))))
    assert rows[0]["variant"] == rows[2]["reason"] == f"'{NASTY}"
    assert (rows[0]["value"], rows[0]["time_s"], rows[2]["time_s"]) == ("-1.5", "0.002", "")


def test_markdown_keeps_text_as_text(stored):
    page = MarkdownIt("gfm-like").render(exported(stored, "markdown"))
    assert page.count("<tr>") == 5
    assert page.count("<td") == 4 * 9
    assert not [tag for tag in ("<b>", "<a ", "<em>", "<code>", "<h1>", "@team") if tag in page]
    assert "&lt;b&gt;*x*&lt;/b&gt;" in page


def test_junit_is_well_formed_and_counts_right(stored):
    suite = ElementTree.fromstring(exported(stored, "junit").encode()).find("testsuite")
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == list("4111")
    assert "<b>*x*</b>" in suite.find(".//failure").get("message")


def test_numeric_formats_hold_only_the_ok_cell(stored):
    entries = strict_json(exported(stored, "github-action"))
    assert [(e["unit"], e["value"]) for e in entries] == [("ns", 2e6), ("bytes", 4096), ("ns", 5e8)]
    [measures] = strict_json(exported(stored, "bencher")).values()
    assert measures["latency"] == pytest.approx(
        {"value": 2e6, "lower_value": 1.94e6, "upper_value": 2.06e6}
    )


def test_pytest_benchmark_compare_reads_our_export(stored):
    stored.bench("export r.jsonl --format pytest-benchmark --out saved.json")
    command = [sys.executable, "-m", "pytest_benchmark", "compare", "saved.json"]
    shown = subprocess.check_output(command, cwd=stored.folder, text=True)
    assert "1 tests" in shown
    assert "2.0000" in shown
    assert "3.0000" in shown


def test_bad_requests_lose_nothing(stored):
    assert "Did you mean junit?" in stored.refusal("export r.jsonl --format juint")
    assert "would be lost" in stored.refusal("export r.jsonl --format csv --out r.jsonl")
    assert "no run is stored" in stored.refusal("export --format csv")
    assert len(stored.lines("r.jsonl")) == 5


def test_compare_on_two_real_runs(project, clock, memray):
    rule = "squares.rule(name='r')(lambda xp, x: (np.empty({}), (x @ x, 2 * x))[1])"
    for name, size in [("a", 100_000), ("b", 120_000)]:
        project.write("p.py", SQUARES, rule.format(size))
        project.bench(f"run --problem p.py --backend numpy-rule --out {name}.jsonl")
    [cell] = project.cells("compare a.jsonl b.jsonl", 1)
    assert (cell["verdict"], cell["memory"]["ratio"]) == ("regressed", pytest.approx(1.2, abs=0.01))
    assert "Pass: 1 unchanged." in project.bench("compare a.jsonl a.jsonl").stdout


def test_a_report_replaces_its_own_page_but_not_another_tools(stored):
    page = stored.folder / "report.html"
    page.write_text("<title>Test results</title>")
    assert "not gradmark's" in stored.refusal("report r.jsonl")
    assert page.read_text() == "<title>Test results</title>"
    stored.bench("report r.jsonl --out report.html")
    stored.bench("report r.jsonl")
    assert "Test results" not in page.read_text()
