"""Loops whose lengths are kept out of a program, and the blocks that bound a long scan's memory."""

import warnings
from functools import partial

import numpy as np
import pytest
from array_programs import assert_as_numpy, traced, values

from gradmark.backends.fused.xp import XP
from gradmark.compiler.arrays import control, tensors, updates
from gradmark.compiler.arrays.replay import replay
from gradmark.compiler.arrays.rewrites import checkpointing
from gradmark.compiler.arrays.sizes import Symbol
from gradmark.compiler.arrays.verifier import verify
from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.compiling import Fused
from gradmark.compiler.errors import UnsupportedError
from gradmark.compiler.lengths import generalising, guarding


def series(length):
    return np.random.default_rng(length).normal(size=(length, 2))


def trace_of(f, shapes):
    return traced(f, [np.zeros(shape) for shape in shapes])


def generalised(f, length, earlier=0):
    shapes = [(length, 2)]
    trace = partial(trace_of, f)
    return generalising.generalise(trace, shapes, trace(shapes), 1e-13, earlier)


def smoothed(xp, x):
    def step(state, row):
        state = xp.tanh(state + row) + xp.scan(lambda s, it: (s * it, None), state[0], row)[0]
        return state, state

    last, states = xp.scan(step, x[0], x[1:], reverse=True)
    return [xp.sum(xp.cumsum(states, 0) * x[1:]) / len(x) + last[0], states]


def assert_same(outputs, f, length):
    x = series(length)
    for ours, theirs in zip(
        replay(outputs, [x], lengths={"n0": length}), values(f, x), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, 1e-12)


def test_a_scan_serves_other_lengths():
    general = generalised(smoothed, 20)
    verify(general.outputs)
    assert general.fits([(301, 2)], trace_of(smoothed, [(301, 2)]), general.requirements)
    for length in (2, 37):
        assert_same(general.outputs, smoothed, length)


def test_a_files_guards_let_a_scan_take_any_length_that_the_loss_treats_alike():
    def loss(xp, x):
        value, states = smoothed(xp, x)
        return [value if len(x) < 100 else -value, states]

    trace, shapes = partial(trace_of, loss), [(20, 2)]
    proposal = generalising.FreeLengths(trace, shapes, trace(shapes))
    argument = tensors.argument(0, shapes[0], float, True)
    general = guarding.guarded(partial(loss, XP), [argument], proposal, "xp")
    for length, is_taken in [(3, True), (99, True), (100, False), (0, False)]:
        assert all(Symbol(it, None).at({"n0": length}) for it in general.requirements) == is_taken
        if is_taken:
            assert_same(general.outputs, loss, length)


def test_a_long_trace_is_tried_at_other_lengths_only_once_they_are_needed(monkeypatch):
    monkeypatch.setattr(generalising, "MAX_DROPPED", -1000)
    assert generalised(smoothed, 20).shapes == [(20, 2)]
    assert generalised(smoothed, 20, earlier=1).shapes == [(Symbol("n0", 20), 2)]


def test_other_lengths_give_no_warnings(recwarn):
    def loss(xp, x):
        if len(x) != 20:
            warnings.warn("an unusual length", stacklevel=1)
        return [x.sum()]

    assert generalised(loss, 20).shapes == [(Symbol("n0", 20), 2)] and not recwarn


def test_too_many_operations_are_refused_at_the_line_that_makes_most(monkeypatch):
    def loss(xp, x):
        x = x + 1
        for _ in range(60):
            x = xp.sin(x)
        return [x.sum()]

    monkeypatch.setattr(generalising, "MAX_OPERATIONS", 50)
    with pytest.raises(UnsupportedError, match="unrolled loop") as caught:
        generalised(loss, 5)
    assert caught.value.frames == [(__file__, loss.__code__.co_firstlineno + 3)]


def scan_lengths(outputs):
    return sorted(str(x.detail[0]) for x in in_order(outputs) if x.op == "scan")


def test_blocks_keep_a_scans_values_and_gradient(monkeypatch):
    monkeypatch.setattr(checkpointing, "MAX_STORED_BYTES", 100)
    plain = generalised(smoothed, 20).outputs
    blocked = checkpointing.checkpointed(plain)
    verify(blocked)
    assert scan_lengths(blocked) == [*["(((n0 - 1) + 3) // 4)"] * 2, "2", "4", "4"]
    for length in (2, 17, 20):
        assert_same(blocked, smoothed, length)
    assert_as_numpy(smoothed, series(18))


def test_blocks_stop_at_a_scans_count(monkeypatch):
    def f(xp, x, count):
        def body(step, states):
            total = states[0] + control.entered(step, x)[step]
            return [total], [total]

        finals, stacked = control.scan(body, [x[0]], len(x), count)
        return [*finals, *stacked]

    monkeypatch.setattr(checkpointing, "MAX_STORED_BYTES", 100)
    arrays = series(18), np.array(6)
    blocked = checkpointing.checkpointed(traced(f, arrays))
    verify(blocked)
    assert scan_lengths(blocked) == ["4", "5"]
    total, rows = replay(blocked, arrays)
    sums = arrays[0][0] + np.cumsum(arrays[0][:6], 0)
    np.testing.assert_allclose([total, *rows], [sums[-1], *sums, *np.zeros((12, 2))])


def test_only_states_that_are_stored_count(monkeypatch):
    def in_place(xp, x):
        def body(step, states):
            return [updates.update_slice(states[0], xp.sin(x[step])[None], [step, 0])], []

        return control.scan(body, [x], len(x))[0]

    monkeypatch.setattr(checkpointing, "MAX_STORED_BYTES", 100)
    for outputs in (traced(in_place, [series(50)]), traced(smoothed, [series(50)], variables=0)):
        assert scan_lengths(checkpointing.checkpointed(outputs)) == scan_lengths(outputs)


def test_a_program_without_blocks_is_not_for_lengths_that_need_them():
    outputs = generalised(smoothed, 20).outputs
    most = checkpointing.MAX_STORED_BYTES // 16 + 1  # a state is two doubles, and a row is no step
    for length in (most, most + 1):
        holds = [Symbol(it, None).at({"n0": length}) for it in checkpointing.limits(outputs)]
        assert holds == [length == most] * 2


def test_a_scan_is_compiled_again_only_when_it_comes_to_need_blocks(monkeypatch):
    def loss(xp, x):
        return [xp.sum(xp.cumsum(x, 0))]

    monkeypatch.setattr(checkpointing, "MAX_STORED_BYTES", 1000)
    function = Fused(partial(loss, XP), 1, "float64")
    for length, kernels in [(20, 1), (62, 1), (63, 2), (1001, 2)]:
        _, [gradient] = function(series(length))
        assert gradient[:, 0].tolist() == [*range(length, 0, -1)]
        assert len(function.generated) == kernels
