"""Seeded random losses, through each pass's verifier and interpreter, against autograd."""

from functools import partial

import autograd
import numpy as np
import pytest
import random_loops
import random_losses

from gradmark.backends.autograd import xp as autograd_xp
from gradmark.backends.fused.xp import XP
from gradmark.compiler.arrays import verifier as array_verifier
from gradmark.compiler.arrays.replay import replay
from gradmark.compiler.compiling import Fused
from gradmark.compiler.expressions import interpreter as graph_interpreter
from gradmark.compiler.expressions import verifier as graph_verifier
from gradmark.compiler.loops import interpreter as loop_interpreter
from gradmark.compiler.loops import verifier as loop_verifier
from gradmark.compiler.passes import pipeline

# Rows, and the two short axes: empty, one row, a ragged block; written out, one vector, and wide.
SIZES = [(37, 3, 2), (0, 3, 2), (37, 6, 5), (1, 3, 2), (37, 70, 5)]
TOLERANCES = {"float64": 1e-9, "float32": 1e-4}


class Case:
    def __init__(self, kind, seed, dtype="float64"):
        if kind == "loops":
            self.arrays, count = random_loops.random_inputs(seed), random_loops.VARIABLES
            ours = partial(random_loops.random_loss, random_loops.OnTensors(), seed)
            theirs = partial(random_loops.random_loss, random_loops.OnAutograd(), seed)
        else:
            self.arrays = random_losses.random_inputs(seed, *SIZES[seed % len(SIZES)])
            loss, count = random_losses.random_loss(seed)[1], len(random_losses.VARIABLES)
            ours, theirs = partial(loss, XP), partial(loss, autograd_xp.make("float64"))
        with np.errstate(all="ignore"):
            value, gradients = autograd.value_and_grad(theirs, tuple(range(count)))(*self.arrays)
        self.wanted, self.tolerance, self.name = (
            [value, *gradients],
            TOLERANCES[dtype],
            (kind, seed),
        )
        self.function = Fused(lambda *given: [ours(*given)], count, dtype)

    @property
    def is_finite(self):
        """A norm has no gradient at zero."""
        return all(np.isfinite(each).all() for each in self.wanted)

    def check(self, stage, found):
        size = max(1.0, *(np.abs(each).max(initial=0) for each in self.wanted))
        for ours, theirs in zip(found, self.wanted, strict=len(found) > 1):
            message = f"{self.name}, after {stage}"
            np.testing.assert_allclose(ours, theirs, 0, self.tolerance * size, err_msg=message)


def seeds(first, quick, slow):
    """So many for the quick tests, and then so many for the slow ones."""
    later = range(first + quick, first + quick + slow)
    return [range(first, first + quick), pytest.param(later, marks=pytest.mark.slow)]


def through_the_graph_passes(case, monkeypatch):
    stages = {}

    def recorded(graph_pass):
        def run(roots):
            stages.setdefault("differentiation", roots)
            stages[graph_pass.__name__] = graph_pass(roots)
            return stages[graph_pass.__name__]

        return run

    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "GRAPH_PASSES", [*map(recorded, pipeline.GRAPH_PASSES)])
        generated = case.function.generate(case.arrays)
    outputs = case.function.trace(case.arrays)
    array_verifier.verify(outputs)
    case.check("tracing", replay(outputs, case.arrays))
    arrays, seen = [*case.arrays, *generated.program.captured], set()
    for stage, roots in stages.items():
        if tuple(roots) not in seen:
            seen.add(tuple(roots))
            graph_verifier.verify(roots)
            case.check(stage, graph_interpreter.interpret(roots, arrays))
    loop_verifier.verify(generated.loops)


@pytest.mark.parametrize("batch", seeds(0, 60, 300), ids=str)
def test_every_pass_keeps_the_meaning_of_a_loss_over_rows(batch, monkeypatch):
    cases = [case for seed in batch if (case := Case("rows", seed)).is_finite]
    assert len(cases) > 0.8 * len(batch)
    for case in cases:
        through_the_graph_passes(case, monkeypatch)


@pytest.mark.parametrize("batch", seeds(0, 10, 50), ids=str)
def test_every_pass_keeps_the_meaning_of_a_loss_with_loops(batch, monkeypatch):
    for seed in batch:
        through_the_graph_passes(Case("loops", seed), monkeypatch)


@pytest.mark.parametrize("kind", ["rows", "loops"])
@pytest.mark.parametrize("batch", seeds(1000, 3, 15), ids=str)
def test_the_loop_program_stays_within_its_arrays_and_gives_the_gradient(kind, batch):
    for seed in batch:
        if (case := Case(kind, seed)).is_finite:
            loops = case.function.generate(case.arrays).loops
            case.check("emitting", loop_interpreter.interpret(loops, *case.arrays, threads=3))


@pytest.mark.parametrize(
    ("kind", "dtype"), [("rows", "float64"), ("rows", "float32"), ("loops", "float64")]
)
@pytest.mark.parametrize("batch", seeds(2000, 4, 30), ids=str)
def test_machine_code_gives_the_gradient(kind, dtype, batch):
    for seed in batch:
        if (case := Case(kind, seed, dtype)).is_finite:
            outputs, gradients = case.function(*case.arrays)
            case.check("compiling", [*outputs, *gradients])
