import io
from pathlib import Path

import pytest
from rich.cells import cell_len
from rich.console import Console
from support import make_cell

from gradmark.reports.text import units
from gradmark.reports.text.summary import answer
from gradmark.reports.text.terminal import print_group
from gradmark.results.record.run import Run


def shown(group):
    console = Console(file=io.StringIO(), width=100)
    print_group(console, group, Run(Path(), {}, cells=group))
    return console.file.getvalue()


def test_the_answer_names_the_fastest_the_fastest_ad_and_the_break_even():
    group = [
        make_cell("torch-reverse", 0.004, compile_s=0.0, compiles=0),
        make_cell("numba-rule", 0.001, compile_s=0.6, compiles=1),
        make_cell("jax-forward", 0.0001, status="estimated"),
    ]
    assert answer(group) == (
        "Fastest: numba-rule, at 1.00 ms a call; the fastest AD backend is torch-reverse, at "
        "4.00× that time. Compiling pays after about 200 calls for numba-rule "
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
