"""What `bench derive` says of its rule's gain."""

import pytest
from support import make_cell

from gradmark.cli.derive_command import gain_text


@pytest.mark.parametrize(
    ("time_s", "margin", "expected"),
    [
        (1.0, 0.1, ", and is 2.00× (1.64–2.44) as fast as jax-reverse"),  # 1.8 ÷ 1.1, 2.2 ÷ 0.9
        (4.0, 0.1, ", but takes 2.00× (1.64–2.44) the time of jax-reverse"),
        (2.0, 0.01, ", and is tied with jax-reverse"),
        (1.5, 0.4, ", but this run could not tell it from jax-reverse"),
    ],
)
def test_a_gain_has_its_interval_and_only_close_times_are_tied(time_s, margin, expected):
    derived, rival = make_cell("numba-rule", time_s, margin), make_cell("jax-reverse", 2.0, margin)
    assert gain_text(derived, [derived, rival]) == expected
