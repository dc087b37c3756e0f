import io
import re
from pathlib import Path

import pytest
from rich.cells import cell_len
from rich.console import Console
from support import REPOSITORY, make_cell

from gradmark.diagnostics import Diagnostic, quoted, units
from gradmark.reports.html.fragment import run_fragment
from gradmark.reports.text.markdown import run_markdown
from gradmark.reports.text.summary import answer
from gradmark.reports.text.terminal import print_group, print_run
from gradmark.results.record import store
from gradmark.results.record.details import ProfileRow
from gradmark.results.record.header import Header
from gradmark.results.record.run import Run

RECORDS = REPOSITORY / "tests/records"
PROBLEM = {
    "name": "p",
    "parameters": {"n": {"default": 3}, "k": {"default": 1}},
    "sizes": {"default": {}, "tiny": {"n": 2}},
}
BUSY = Diagnostic("machine-busy")
FOR_JAX = "written for jax: add @p.variant(using=...)"
NO_RULE = "no rule: add @p.rule"


def printed(printer, *arguments, width=100):
    console = Console(file=io.StringIO(), width=width)
    printer(console, *arguments)
    return [line.rstrip() for line in console.file.getvalue().rstrip().splitlines()]


def shown(cells, width=100):
    return "\n".join(printed(print_run, Run(Path(), Header(), cells=cells), width=width))


def headings(points, selection=None, width=100):
    """Each is printed before the later groups are in the run, unless the header says nothing."""
    header = Header(problems=[PROBLEM], selection=selection or {})
    cells = [make_cell(time_s=1.0, params=params) for params in points]
    found = []
    for cell in cells:
        run = Run(Path(), header, cells=[cell] if selection else cells)
        heading, following, *_ = printed(print_group, [cell], run, width=width)
        assert "backend" in following
        found.append(heading)
    return found


def not_run(backends, reason, status="unsupported"):
    return [make_cell(backend, status=status, reason=reason) for backend in backends.split()]


def without_rules():
    for_numba = not_run("numba-rule", f'{NO_RULE}(using="numba")')
    return for_numba + not_run("numpy-rule jax-rule torch-rule", NO_RULE)


def test_the_answer_names_the_fastest_the_fastest_ad_and_the_break_even():
    group = [
        make_cell("torch-reverse", 0.004, compile_s=0.0, compiles=0),
        make_cell("numba-rule", 0.001, compile_s=0.6, compiles=1),
        make_cell("jax-forward", 0.0001, status="estimated"),
    ]
    assert answer(group) == (
        "Fastest: numba-rule, at 1.00 ms a call; the fastest AD backend is torch-reverse, at "
        "4.00× (3.77–4.25) that time. Compiling pays after about 200 calls for numba-rule "
        "against torch-reverse."
    )


def test_rows_come_fastest_first_with_ties_then_estimates_then_failures():
    group = [
        make_cell("numpy-rule", status="wrong", reason="it is off"),
        make_cell("jax-forward", 0.5, status="estimated"),
        make_cell("jax-rule", 1.01),
        make_cell("jax-reverse", 1.0, value_time_s=0.25, peak_bytes=2048),
    ]
    rows = [" ".join(line.split()) for line in shown(group).splitlines()[2:]]
    assert rows[0].startswith("=1 jax-reverse f 1.00 s ±3% 1.00 4.00 2.00 KiB")
    assert rows[1].startswith("=1 jax-rule")
    assert rows[2].startswith("jax-forward f ~500 ms")
    assert rows[3].startswith("numpy-rule f wrong")
    assert "wrong: numpy-rule: it is off" in rows


def test_long_names_wrap_and_no_figure_is_cut():
    name = "損失_" * 30
    figures = {
        "value_time_s": 1e-6,
        "peak_bytes": 123 << 30,
        "compile_s": 0.123,
        "rel_error": 1e-10,
    }
    slow = make_cell("autograd-forward", 12345.0, 0.5, variant=name, status="estimated", **figures)
    text = shown([make_cell("jax-rule", 1e-6), slow])
    assert max(map(cell_len, text.splitlines())) <= 100
    assert all(figure in text for figure in ("~12,300 s ±50%", "123 GiB", "120 ms", "1e-10"))
    assert text.count("損") == 30


def test_a_released_record_gets_short_headings_in_every_medium():
    run = store.load(RECORDS / "schema-1-run.jsonl")  # --size tiny --param iterations=20
    expected = "trimap n=30 iterations=20: gradient, float64, 1 thread, cpu"
    assert printed(print_run, run)[0] == expected
    assert run_markdown(run).startswith(f"### {expected}\n")
    assert f"<b>{expected}</b>" in run_fragment(run)


@pytest.mark.parametrize(
    ("selection", "points", "expected"),
    [
        ({"sizes": ["default"]}, [(3, 1)], ["p"]),
        ({"sizes": ["of another problem"], "params": {"other": [1]}}, [(3, 1)], ["p"]),
        ({"params": {"k": ["1"]}}, [(3, 1)], ["p k=1"]),
        ({"sizes": ["default", "tiny"]}, [(3, 1), (2, 1)], ["p n=3", "p n=2"]),
        ({"params": {"k": ["none", "1"]}}, [(3, None), (3, 1)], ["p k=None", "p k=1"]),
        (None, [(3, 5)], ["p k=5"]),
        (None, [(3, 1), (4, 1)], ["p n=3", "p n=4"]),
    ],
)
def test_a_heading_shows_what_was_set_or_swept(selection, points, expected):
    found = headings([{"n": n, "k": k} for n, k in points], selection)
    assert found == [f"{job}: gradient, float64, 1 thread, cpu" for job in expected]


@pytest.mark.parametrize("width", [100, 80, 60])
def test_a_long_heading_keeps_what_tells_the_groups_apart(width):
    fixed = {f"parameter_{number}": number for number in range(12)}
    files = [f"/{'deep/' * 20}{month}/{'損失/' * 20}points.csv" for month in ("may", "june")]
    selection = {"params": {name: [value] for name, value in fixed.items()} | {"data": files}}
    may, june = headings([fixed | {"data": file} for file in files], selection, width)
    assert ("/may/" in may, "/june/" in june, "gradient" in may) == (True, True, True)


def test_a_long_path_keeps_its_file_name():
    path = f"/{'deep/' * 30}points.csv"
    [heading] = headings([{"data": path}], {"params": {"data": [path]}})
    assert heading.endswith("/points.csv: gradient, float64, 1 thread, cpu")


def test_headings_differ_even_where_the_swept_parameters_do_not_fit():
    names = [f"parameter_{number}" for number in range(12)]
    points = [dict.fromkeys(names, 0) | {name: 1} for name in names]
    assert len(set(headings(points, {"params": {name: [0, 1] for name in names}}))) == 12


def test_a_sweep_has_a_short_heading():
    cells = [make_cell(time_s=n, params={"n": n, "k": 1}) for n in (3, 30)]
    run = Run(Path(), Header(selection={"params": {"n": ["3", "30"]}}), cells=cells)
    assert "p n=3…30: gradient, float64, 1 thread, cpu" in printed(print_run, run)


def test_backends_that_cannot_apply_become_one_line():
    others = "torch-reverse torch-compile torch-forward autograd-reverse autograd-forward"
    group = [make_cell(time_s=1.0), *without_rules(), *not_run(others, FOR_JAX)]
    assert shown(group).splitlines()[3:] == [
        f"  unsupported: torch, autograd: {FOR_JAX}; also 4 rule backends",
        "Only jax-reverse is ranked, at 1.00 s a call.",
    ]
    assert f"  unsupported: torch, autograd: {FOR_JAX} (+4 rules)\n" in shown(group, width=90)


@pytest.mark.parametrize("width", [60, 70, 80, 100])
def test_no_name_in_a_ranking_is_broken(width):
    figures = {"variant": "least_squares", "peak_bytes": 10**6, "compile_s": 0.1, "rel_error": 1e-9}
    group = [make_cell(name, 1e-3, **figures) for name in ("autograd-reverse", "jax-reverse")]
    lines = shown(group, width=width).splitlines()
    assert sum("-reverse" in line and "least_squares" in line for line in lines) == 2
    assert max(map(len, lines)) <= width


def test_a_problem_without_rules_is_told_how_to_add_one():
    lines = shown([make_cell(time_s=1.0), *without_rules()]).splitlines()
    assert lines[3:-1] == [f"  unsupported: 3 rule backends: {NO_RULE}; also numba-rule"]


def test_what_a_started_cell_could_not_do_keeps_its_own_line():
    refused = make_cell("torch-forward", status="unsupported", reason="no sort", startup_s=1.0)
    lines = shown([make_cell(time_s=1.0), refused, *without_rules()]).splitlines()
    assert NO_RULE in lines[3]
    assert lines[4] == "  unsupported: torch-forward: no sort"


def test_a_family_is_not_named_whole_if_one_of_its_backends_ran():
    group = [make_cell("torch-reverse", 1.0), *not_run("torch-compile torch-forward", "no")]
    assert "  unsupported: torch-compile, torch-forward: no\n" in shown(group)


def test_if_nothing_ran_there_is_no_table_and_every_reason():
    group = [
        *not_run("jax-reverse jax-eager", "no GPU", "unavailable"),
        *not_run("autograd-reverse autograd-forward numpy-rule", "use --device cpu"),
        *not_run("jax-rule", NO_RULE),
    ]
    assert shown(group).splitlines()[1:] == [
        "  unsupported: autograd, numpy-rule: use --device cpu",
        f"  unsupported: jax-rule: {NO_RULE}",
        "  unavailable: jax: no GPU",
        "No cell gave a checked result.",
    ]


@pytest.mark.parametrize(
    ("note", "ending"),
    [
        (BUSY, ": rerun when it is idle"),
        (Diagnostic("not-pinned"), ": start one run at a time"),
        (
            Diagnostic("starved", cpu_share=0.437),
            ", or the code sleeps or waits: rerun when it is idle",
        ),
    ],
)
def test_a_busy_machine_gets_one_line_at_the_end(note, ending):
    cells = [
        make_cell(time_s=1.0, op="value").explained(
            None, [note, quoted("it used 2.0 cores")], "command"
        ),
        make_cell(time_s=1.0, op="hvp").explained(None, [note, BUSY], "command"),
        make_cell(time_s=1.0),
        *without_rules(),
    ]
    assert [line for line in shown(cells).splitlines() if "note:" in line] == [
        "  note: jax-reverse: it used 2.0 cores",
        f"note: the machine was busy for 2 of 3 cells{ending}",
    ]
    assert "note:" not in shown(cells[2:])


@pytest.mark.parametrize("width", [100, 80, 60])
def test_a_profile_breaks_no_word_and_cuts_no_figure(width):
    names = ["aten::_embedding_bag_dense_backward_cpu", "gradient[row] += addend * upstream[row]"]
    line = f"{'long_' * 15}loss.py:123"
    profile = [ProfileRow(name, "backward", line, 5000, 0.12, 11e-6, 330e-6) for name in names]
    text = shown([make_cell(profile=profile)], width).partition("share\n")[2]
    assert max(map(cell_len, text.splitlines())) <= width
    assert len(re.findall(r"5,000 +120 ms +11 µs +330 µs +24 µs +50%", text)) == 2
    assert len(re.findall(r"long_\S*…\S*loss\.py:123", text)) == 2
    assert re.search(r"aten::_\S*_cpu", text)
    assert set(names[1].split()) <= set(text.split())


@pytest.mark.parametrize("width", [100, 80, 60])
def test_a_released_profile_keeps_its_names_and_lines_whole(width):
    run = store.load(RECORDS / "schema-1-profile.jsonl")
    words = " ".join(printed(print_run, run, width=width)).split()
    assert {word for row in run.cells[0].profile for word in (row.name, row.line)} - {None} <= {
        *words
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (units.seconds_text(0.0009996), "1.00 ms"),
        (units.seconds_text(1.234e-7), "123 ns"),
        (units.seconds_text(None), "–"),
        (units.bytes_text(1023), "0.999 KiB"),
        (units.bytes_text(0), "0 B"),
        (units.margin_text(1.0, [0.97, 1.041]), "±5%"),
    ],
)
def test_units(text, expected):
    assert text == expected
