"""Which cells a selection makes, and what is said of those that are not run."""

import numpy as np
import pytest
from support import make_cell

from gradmark.plan import planning
from gradmark.plan.selection import Selection
from gradmark.problems.definition import problem
from gradmark.problems.description import describe


@problem(lambda rng, n=3: {"x": np.ones(n)}, wrt="x")
def loss(xp, x):
    return xp.sum(x * x)


def cells(backend, op="gradient", **fields):
    selection = Selection(backends=[backend], ops=[op], **fields)
    return list(planning.cells_of(describe(loss, "p.py"), selection))


@pytest.mark.parametrize(
    ("backend", "op", "options", "expected"),
    [
        ("jax-forward", "hvp", {}, [{"order": "forward-over-reverse"}]),
        ("jax-forward", "gradient", {"chunk": ["2", "4"]}, [{"chunk": 2}, {"chunk": 4}]),
        ("jax-reverse", "gradient", {"chunk": ["2", "4"]}, [{}]),
        ("jax-reverse", "jacobian", {"sparse": ["no", "yes"]}, [{}, {"sparse": True}]),
        ("jax-reverse", "vjp", {"checkpoint": ["none", "scan"]}, [{}, {"checkpoint": "scan"}]),
        ("torch-compile", "gradient", {"dynamic": ["None"]}, [{"dynamic": "auto"}]),
        ("torch-reverse", "gradient", {"dynamic": ["true"], "patches": ["true"]}, [{}]),
    ],
)
def test_an_option_makes_cells_only_where_it_applies(backend, op, options, expected):
    assert [cell.identity.options for cell in cells(backend, op, options=options)] == expected


def test_an_option_that_did_nothing_gets_a_note():
    [cell] = cells("jax-forward", options={"autocast": ["bfloat16"], "checkpoint": ["scan"]})
    assert [note.code for note in cell.notes] == ["checkpoint-ignored", "autocast-ignored"]


@pytest.mark.parametrize(
    ("surface", "reason"),
    [
        ("command", "no rule: add @loss.rule"),
        ("python", "no rule: add @loss.rule"),
        ("call", 'a function alone has no hand-written rule: use backend="reverse"'),
    ],
)
def test_a_refusal_is_worded_for_its_surface(surface, reason):
    [planned] = cells("numpy-rule", surface=surface)
    cell = planned.cell()
    assert (cell.status, cell.cause.code, cell.reason) == ("unsupported", "no-rule", reason)


def test_only_larger_sizes_are_skipped_after_a_timeout():
    race = cells("jax-reverse", params={"n": ["2", "4"]})
    failed = make_cell(problem="loss", variant="loss", params={"n": 3}, status="timeout")
    smaller, larger = (it.cell() for it in planning.skip_larger_than_failed(race, [failed]))
    assert smaller.status == "ok"
    assert (larger.status, larger.reason) == (
        "timeout",
        "skipped, since it timed out at n=3: raise --timeout",
    )
