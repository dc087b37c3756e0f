import pytest
from support import make_cell

from gradmark.results.statistics import scaling


def test_a_tie_or_an_estimate_flips_nothing():
    cells = [
        make_cell(backend, seconds, params={"n": n}, status=status)
        for backend, status, times in [
            ("jax-reverse", "ok", (1.0, 10.1)),
            ("torch-reverse", "ok", (1.01, 10.0)),
            ("jax-forward", "estimated", (5.0, 5.0)),
        ]
        for n, seconds in zip((1, 10), times, strict=True)
    ]
    [sweep] = scaling.sweeps(cells)
    assert sweep.flips == []
    assert [c.exponent(scaling.seconds) for c in sweep.curves] == pytest.approx([1, 1, 0], abs=0.01)
