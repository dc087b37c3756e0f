"""The order in which an einsum of several operands is contracted."""

import math

import numpy as np
import pytest

from gradmark.compiler.arrays import products, tensors
from gradmark.compiler.arrays.replay import replay
from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.compiling import Fused

CHAIN = "ni,ij,jk->nk"


def traced(equation, arrays):
    given = [tensors.argument(at, x.shape, x.dtype, False) for at, x in enumerate(arrays)]
    return products.einsum(equation, *given)


@pytest.mark.parametrize("seed", range(40))
def test_any_order_gives_numpys_result(seed):
    rng = np.random.default_rng(seed)
    lengths = dict(zip("abcde", rng.integers(1, 4, 5), strict=True))
    terms = ["".join(rng.choice([*lengths], rng.integers(4))) for _ in range(1 + seed % 10)]
    kept = [label for label in lengths if label in "".join(terms) and rng.random() < 0.6]
    equation = f"{','.join(terms)}->{''.join(kept)}"
    arrays = [rng.normal(size=[lengths[label] for label in term]) for term in terms]
    [found] = replay([traced(equation, arrays)], arrays)
    np.testing.assert_allclose(found, np.einsum(equation, *arrays), atol=1e-10)


def test_no_outer_product_is_made_where_two_inner_ones_do():
    x = np.ones(500)
    result = traced("i,j,j->i", [x, x, x])
    assert max(math.prod(each.shape) for each in in_order([result])) == 500


def test_a_length_stays_free_although_another_order_would_suit_its_double():
    arrays = [np.ones((4, 6)), np.ones((6, 6)), np.ones((6, 6))]  # from 7 rows on, ij·jk is first
    fused = Fused(lambda *given: [products.einsum(CHAIN, *given).sum()], 1, "float64")
    generated = fused.generate(arrays)
    assert fused.generate([np.ones((50, 6)), *arrays[1:]]) is generated
