"""PyTorch code traced with symbolic lengths, as for a derived file."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch_programs import normal

from gradmark.compiler.arrays.replay import replay
from gradmark.compiler.arrays.sizes import Symbol
from gradmark.compiler.compiling import Fused

W = torch.tensor(normal(4, 3))


def shifted(x):
    z = x.new_zeros(len(x), 4)
    z[1:] = x[:-1]
    z[:, 0] += torch.arange(x.shape[0])
    return z.view(-1).std()


# Each has a function, and those of the lengths 2, 8 and 50 that its trace at 30 rows may take.
CASES = {
    "layers": (lambda x: F.cross_entropy(F.layer_norm(x, [4]) @ W, x[:, :3].argmax(1)), [2, 8, 50]),
    "arithmetic": (lambda x: x.sum() / math.sqrt(len(x)) * x.numel() ** 0.3 / len(x), [2, 8, 50]),
    "pairs": (lambda x: (x[:, None] - x).norm(dim=2).max(1).values.mean(), [2, 8, 50]),
    "writes": (shifted, [2, 8, 50]),
    "a divisor inside PyTorch": (lambda x: F.kl_div(x, x.exp(), reduction="batchmean"), [2, 8, 50]),
    "a branch": (lambda x: x.sum() / (2 if len(x) > 10 else 3), [50]),
    "a slice": (lambda x: x[:5].sum(), [8, 50]),
    "a plain number": (lambda x: x.sum() / float(len(x)), []),
    "a constant's number": (lambda x: x.sum() / torch.ones(len(x)).sum().item(), []),
    "left to PyTorch": (lambda x: x[:, 0] @ torch.linspace(0, 1, len(x), dtype=x.dtype), []),
}


@pytest.mark.parametrize("name", CASES)
def test_it_is_right_at_every_length_that_it_takes(name):
    f, expected = CASES[name]
    trace = Fused(lambda x: [f(x)], 1, "float64", "torch").for_a_file([normal(30, 4)], ["x"]).trace
    rows, taken = trace.shapes[0][0], []
    for n in (2, 8, 50) if isinstance(rows, Symbol) else ():
        lengths = {rows.text: n}
        if all(Symbol(each, True).at(lengths) for each in trace.requirements):
            [value] = replay(trace.outputs, [x := normal(n, 4)], lengths=lengths)
            np.testing.assert_allclose(value, f(torch.tensor(x)), 1e-12, 1e-12)
            taken.append(n)
    assert taken == expected
