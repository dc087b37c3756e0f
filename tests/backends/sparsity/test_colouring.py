"""Which lines of a matrix share a pass."""

import numpy as np
from scipy import sparse

from gradmark.backends.sparsity import colouring


def test_every_entry_can_be_read_from_its_colours_pass():
    rng = np.random.default_rng(0)
    for n in range(1, 26):
        for density, full_rows in [(0, 0), (0, 1), (0.1, 0), (0.2, 3), (0.5, 2)]:
            matrix = rng.normal(size=(n, n)) * (rng.random((n, n)) < density)
            matrix[rng.integers(n, size=full_rows)] = rng.normal(size=n)
            assert_can_be_read(matrix)


def assert_can_be_read(matrix):
    n = len(matrix)
    for colour, whole, multiplied in [
        (colouring.of_columns, matrix[:, : n // 2 + 1], matrix[:, : n // 2 + 1]),
        (colouring.of_rows, matrix[:, : n // 2 + 1], matrix[:, : n // 2 + 1].T),
        (colouring.of_symmetric, matrix + matrix.T, matrix + matrix.T),
    ]:
        found = colour(colouring.as_pattern(whole))
        products = multiplied @ np.eye(found.count)[found.colours]
        np.testing.assert_allclose(products[found.places, found.passes], whole[whole != 0])


def test_bands_and_arrows_take_the_fewest_colours():
    band = sparse.diags_array([1.0] * 5, offsets=range(-2, 3), shape=(500, 500))
    arrow = np.eye(500)
    arrow[7] = arrow[:, 7] = 1
    assert colouring.of_columns(colouring.as_pattern(band)).count == 5
    assert colouring.of_symmetric(colouring.as_pattern(arrow)).count == 2
