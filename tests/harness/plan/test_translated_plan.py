"""Which cells are translations."""

import numpy as np
import pytest

from gradmark.plan import planning
from gradmark.plan.selection import Selection
from gradmark.problems.definition import problem
from gradmark.problems.description import describe


def written_for(first, *others):
    """Its variants are named after their frameworks. None stands for `xp`."""
    made = problem(lambda rng: {"x": np.ones(3)}, wrt="x", using=first, name=first)(lambda x: x)
    for using in others:
        made.variant(name=using or "xp", using=using)(lambda xp=None, x=None: x)
    return describe(made, "p.py")


def cells(described, *backends, **fields):
    planned = planning.cells_of(described, Selection(backends=[*backends], **fields))
    return [each.cell() for each in planned]


def running(described, *backends, **fields):
    found = (cell for cell in cells(described, *backends, **fields) if cell.status == "ok")
    return [(it.identity.backend, it.identity.variant, it.translated_from) for it in found]


def test_every_backend_that_differentiates_runs_a_pytorch_function():
    assert {backend: source for backend, _, source in running(written_for("torch"), "all")} == {
        **dict.fromkeys(["torch-reverse", "torch-compile", "torch-forward", "numba-fused"]),
        **dict.fromkeys(["jax-reverse", "jax-eager", "jax-forward"], "torch"),
        **dict.fromkeys(["autograd-reverse", "autograd-forward"], "torch"),
    }


def test_a_rule_backend_runs_a_translation_for_its_value_alone():
    assert running(written_for("jax"), "numpy", "numba-rule") == []
    found = running(written_for("jax"), "numpy", "numba-rule", ops=["value"])
    assert found == [("numpy-rule", "jax", "jax")]


@pytest.mark.parametrize(("own", "name"), [("jax", "jax"), (None, "xp")])
def test_the_users_own_version_comes_before_a_translation(own, name):
    assert running(written_for("torch", own), "jax-reverse") == [("jax-reverse", name, None)]


def test_only_the_first_framework_that_can_be_is_translated():
    found = running(written_for("torch", "jax"), "autograd-reverse")
    assert found == [("autograd-reverse", "torch", "torch")]
    found = running(written_for("autograd", "jax"), "torch-reverse")
    assert found == [("torch-reverse", "jax", "jax")]
    [refused] = cells(written_for("autograd"), "jax-reverse")
    assert (refused.cause.code, refused.translated_from) == ("no-variant", None)


def test_a_selection_that_keeps_its_cells_translates_only_for_a_backend_that_it_names():
    def translated(*backends):
        found = running(written_for("torch"), *backends, keeps_cells=True)
        return [backend for backend, _, source in found if source]

    assert translated("all") == translated("reverse") == []
    assert translated("all", "jax-reverse") == ["jax-reverse"]
    assert translated("autograd") == ["autograd-reverse", "autograd-forward"]


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"ops": ["step"]}, "operator-not-translated"),
        ({"dtypes": ["float16"]}, "half-not-translated"),
    ],
)
def test_what_is_never_translated_is_refused_without_a_worker(fields, code):
    [cell] = cells(written_for("torch"), "jax-reverse", **fields)
    assert (cell.status, cell.cause.code) == ("unsupported", code)


def test_an_option_that_changes_the_users_code_is_left_out_with_a_note():
    options = {"accelerate": ["false", "true"], "chunk": ["4"]}
    selection = Selection(backends=["jax-forward"], options=options)
    [planned] = planning.cells_of(written_for("torch"), selection)
    assert planned.identity.options == {"chunk": 4}
    assert [note.words("command") for note in planned.notes] == [
        "--option accelerate did nothing, as the cell is translated"
    ]
