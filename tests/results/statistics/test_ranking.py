import pytest
from made_up import sampled
from support import make_cell

from gradmark.results.statistics.ranking import are_tied, break_even, rank, time_ratio


def test_overlapping_cells_tie_but_a_chain_does_not():
    standings = rank([make_cell(time_s=seconds) for seconds in (1.10, 1.0, 1.04, 2.0)])
    assert [(p.seconds, p.rank, p.tied) for p in standings] == [
        (1.0, 1, True),
        (1.04, 1, True),
        (1.10, 3, False),
        (2.0, 4, False),
    ]


def test_only_checked_and_whole_cells_are_ranked():
    cells = [make_cell(time_s=1.0, status=status) for status in ("wrong", "estimated", "ok")]
    assert [standing.cell.status for standing in rank(cells)] == ["ok"]


def test_compiling_pays_once_it_has_caught_up_with_every_rival():
    compiled = make_cell("jax-reverse", 1.0, compile_s=100.0, compiles=1)
    near = make_cell("torch-reverse", 2.0, compile_s=0.0, compiles=0)
    far = make_cell("autograd-reverse", 11.0, compile_s=0.0, compiles=0)
    point = break_even(rank([far, compiled, near]))
    assert (point.calls, point.rival) == (100, near)
    assert break_even(rank([compiled, make_cell("torch-reverse", 1.01)])) is None  # a tie


@pytest.mark.parametrize(("margin", "tied"), [(0.11, True), (0.112, False)])  # 1 ÷ 9 gives 1.25
def test_a_tie_rules_out_a_quarter_more_time_either_way(margin, tied):
    cells = [make_cell(time_s=1.0, margin=margin), make_cell(time_s=1.0, margin=margin)]
    assert [(each.rank, each.tied) for each in rank(cells)] == [(1, tied)] * 2


def test_close_cells_of_which_one_is_clearly_faster_are_not_tied():
    assert not are_tied(make_cell(time_s=1.0), make_cell(time_s=1.1))


def test_a_ratios_interval_runs_between_the_far_ends_of_the_two_times():
    ratio = time_ratio(make_cell(time_s=6.0, margin=0.5), make_cell(time_s=2.0, margin=0.25))
    assert (ratio.low, ratio.centre, ratio.high) == (3 / 2.5, 3.0, 9 / 1.5)


@pytest.mark.parametrize(
    ("seconds", "order"),
    [(1000.0, "a b few"), (3.0, "a few b"), (8.0, "a b"), (1.5, "a b"), (0.1, "a b")],
)
def test_a_cell_with_one_sample_is_ranked_only_where_it_has_clearly_lost(seconds, order):
    cells = [sampled("few", seconds), sampled("a", *[1.0] * 5), sampled("b", *[10.0] * 5)]
    assert [each.cell.identity.backend for each in rank(cells)] == order.split()
