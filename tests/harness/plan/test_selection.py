"""An option is declared once, and its flag, its keyword and its entry in a record agree."""

import json
import shlex

import numpy as np
import pytest
import typer
from support import REPOSITORY

from gradmark.cli.selection_flags import flag_of, selection_of, selects_cells
from gradmark.errors import UsageError
from gradmark.plan import api_arguments
from gradmark.plan.resuming import stored_selection
from gradmark.plan.selection import OPTIONS, Selection

RECORDS = sorted((REPOSITORY / "tests/records").glob("*.jsonl"))
# As flags, as keywords, and as the record holds it
SPELLINGS = [
    ("--backend jax,rule", {"backend": ["jax", "rule"]}, {"backends": ["jax", "rule"]}),
    ("--variant a --variant b", {"variant": "a,b"}, {"variants": ["a", "b"]}),
    ("--op hvp", {"op": "hvp"}, {"ops": ["hvp"]}),
    ("--size tiny", {"size": ("tiny",)}, {"sizes": ["tiny"]}),
    ("--param n=1,2", {"params": {"n": [1, 2]}}, {"params": {"n": ["1", "2"]}}),
    ("--option chunk=8", {"options": {"chunk": 8}}, {"options": {"chunk": ["8"]}}),
    (
        "--option autocast=float16",
        {"options": {"autocast": np.float16}},
        {"options": {"autocast": ["float16"]}},
    ),
    ("--dtype float32", {"dtype": np.float32}, {"dtypes": ["float32"]}),
    ("--threads 2,1,2", {"threads": [2, 1]}, {"threads": [2, 1]}),
    ("--device cuda", {"device": "cuda"}, {"devices": ["cuda"]}),
    ("--seed 7", {"seed": 7}, {"seed": 7}),
    ("--env A=1 --env B=", {"env": {"A": 1, "B": ""}}, {"env": {"A": "1", "B": ""}}),
    ("--timeout 1.5", {"timeout": 1.5}, {"timeout": 1.5}),
    ("--max-memory 2KiB", {"max_memory": 2048}, {"max_memory": 2048}),
    ("--tolerance 1e-4", {"tolerance": 1e-4}, {"tolerance": 1e-4}),
    ("--surrogate round", {"surrogate": [round]}, {"surrogates": ["round"]}),
    ("--no-check", {"check": False}, {"check": False}),
    ("--quick", {"quick": True}, {"quick": True}),
    ("", {"tolerance": None, "check": True, "surrogate": []}, {}),
]


def from_flags(flags):
    app, selections = typer.Typer(), []

    @app.command()
    @selects_cells()
    def command(given):
        selections.append(selection_of(given))

    app(shlex.split(f"--problem gemm {flags}"), standalone_mode=False)
    return selections[0]


def from_keywords(keywords):
    with api_arguments.speaking_as("python"):
        return api_arguments.select("gemm", keywords, "python")[0]


@pytest.mark.parametrize(("flags", "keywords", "stored"), SPELLINGS)
def test_a_flag_and_a_keyword_select_the_same(flags, keywords, stored):
    expected = Selection(["gemm"]).to_json() | stored
    assert from_flags(flags).to_json() == from_keywords(keywords).to_json() == expected


def test_the_manual_lists_every_flag():
    manual = (REPOSITORY / "docs/running.md").read_text("utf-8")
    assert [name for name in OPTIONS if f"| `{flag_of(name)}" not in manual] == []


@pytest.mark.parametrize(
    ("flags", "to_the_command", "keywords", "to_python"),
    [
        ("--seed -1", "--seed must be 0", {"seed": -1}, "seed must be 0"),
        ("--timeout 0", "--timeout takes", {"timeout": 0}, "timeout takes a number of seconds"),
        ("--max-memory x", "--max-memory takes", {"max_memory": "x"}, "max_memory takes a size"),
        (
            "--option chunk=0",
            "--option chunk must be 1",
            {"options": {"chunk": 0}},
            'options["chunk"] must be 1',
        ),
        (
            "--tolerance 0.1 --no-check",
            "--tolerance has no effect with --no-check",
            {"tolerance": 0.1, "check": False},
            "tolerance=... has no effect with check=False",
        ),
    ],
)
def test_a_refusal_spells_the_option_as_it_was_given(flags, to_the_command, keywords, to_python):
    with pytest.raises(UsageError) as refused:
        from_flags(flags)
    assert str(refused.value).startswith(to_the_command)
    with pytest.raises(UsageError) as refused:
        from_keywords(keywords)
    assert str(refused.value).startswith(to_python)


@pytest.mark.parametrize("record", RECORDS, ids=lambda path: path.stem)
def test_the_selection_of_a_stored_record_is_kept(record):
    stored = json.loads(record.read_text().partition("\n")[0])["selection"]
    assert stored.items() <= stored_selection(record, {}).to_json().items()


def test_resuming_may_change_only_the_limits():
    resumed = stored_selection(RECORDS[0], {"timeout": 9.0, "max_memory": 99})
    assert (resumed.timeout, resumed.max_memory, resumed.surface) == (9.0, 99, "command")
    with pytest.raises(UsageError, match="was started with other seed"):
        stored_selection(RECORDS[0], {"seed": 12345})
