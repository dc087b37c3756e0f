"""Traces PyTorch code, and compares what the compiler makes of it with PyTorch's own run."""

import numpy as np
import torch

from gradmark.compiler.arrays import dtypes, tensors
from gradmark.compiler.arrays.replay import replay
from gradmark.compiler.arrays.verifier import verify
from gradmark.compiler.expressions.interpreter import interpret
from gradmark.compiler.frontends.torch import tracing
from gradmark.compiler.frontends.torch.conversions import defaulting_to
from gradmark.compiler.lengths import generalising
from gradmark.compiler.passes import pipeline

TOLERANCES = {"float32": 3e-5, "float64": 1e-11}


def with_a_loss(f):
    """Its results, after a sum of their floats in which every entry has another weight."""

    def with_it(*given):
        found = f(*given)
        results = [found] if isinstance(found, torch.Tensor) else [*found]
        loss = torch.zeros(())
        for at, x in enumerate(results):
            if x.is_floating_point():
                weights = 1.5 + np.cos(at + np.arange(x.numel())).reshape(x.shape)
                loss = loss + (x * torch.tensor(weights, dtype=x.dtype)).sum()
        return [loss, *results]

    return with_it


def count_of_floats(arrays):
    """They come first, and are the variables."""
    return sum(array.dtype.kind == "f" for array in arrays)


def traced(f, arrays, variables=None):
    """Of an `f` that gives a list. The first array's dtype is the cell's, and PyTorch's default."""
    dtype = arrays[0].dtype.name
    variables = count_of_floats(arrays) if variables is None else variables
    with dtypes.tracing_in(dtype), defaulting_to(dtype):
        given = [
            tensors.argument(at, array.shape, array.dtype, at < variables)
            for at, array in enumerate(arrays)
        ]
        outputs = tracing.trace(f, given)
    verify(outputs)
    return outputs


def values(f, *arrays):
    return replay(traced(with_a_loss(f), arrays), arrays)[1:]


def interpreter_of(outputs, arrays, variables):
    """It gives the results after the loss, by the replay; and the gradients, from the graph."""
    trace = generalising.with_symbols(outputs[:1], [array.shape for array in arrays], [])
    built = pipeline.graph_of(trace, [array.dtype for array in arrays], variables, arrays[0].dtype)

    def evaluate(*given):
        return replay(outputs, given)[1:], interpret(built.results, [*given, *built.captured])[1:]

    return evaluate


def by_pytorch(f, arrays, variables):
    given = [torch.tensor(it, requires_grad=at < variables) for at, it in enumerate(arrays)]
    with defaulting_to(arrays[0].dtype.name):
        loss, *results = with_a_loss(f)(*given)
        gradients = [torch.zeros_like(x) for x in given[:variables]]
        if loss.requires_grad:
            gradients = torch.autograd.grad(loss, given[:variables], materialize_grads=True)
    return [x.detach().numpy() for x in results], [x.numpy(force=True) for x in gradients]


def assert_as_pytorch(f, *arrays, variables=None, reference=None):
    """All its results, with their dtypes, and the gradient of a weighted sum of them."""
    variables = count_of_floats(arrays) if variables is None else variables
    outputs = traced(with_a_loss(f), arrays, variables)
    ours = interpreter_of(outputs, arrays, variables)(*arrays)
    theirs = by_pytorch(reference or f, arrays, variables)
    assert_same(ours, theirs, TOLERANCES[arrays[0].dtype.name])


def assert_same(ours, theirs, tolerance, about=""):
    """Each is a list of results and one of gradients."""
    assert [x.dtype for x in ours[0]] == [x.dtype for x in theirs[0]], about
    pairs = zip([*ours[0], *ours[1]], [*theirs[0], *theirs[1]], strict=True)
    for at, (one, other) in enumerate(pairs):
        with np.errstate(over="ignore"):
            rounded = one.astype(other.dtype)  # the interpreter has float64 alone
        np.testing.assert_allclose(
            rounded, other, tolerance, tolerance, err_msg=f"{about}, array {at}", strict=True
        )


def normal(*shape, seed=0, dtype="float64"):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)
