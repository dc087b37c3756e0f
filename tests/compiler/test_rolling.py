"""Python loops, rolled up again. Each loss is written for NumPy, and run on tensors as well."""

import math

import numpy as np
import pytest

from gradmark.backends.fused.xp import XP
from gradmark.compiler.arrays import control, tensors, updates
from gradmark.compiler.arrays.replay import replay
from gradmark.compiler.arrays.rewrites.rolling import rolled
from gradmark.compiler.arrays.verifier import verify
from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.compiling import Fused

WIDTH = 3
LOOPS = {}


def loop(f):
    """`f(xp, w, x)` has a square matrix, and a row of x for each step."""
    LOOPS[f.__name__] = f
    return f


@loop
def running_total(xp, w, x):
    h, total = xp.zeros(WIDTH), 0
    for t in range(len(x)):
        h = xp.tanh(w @ h + x[t])
        total += (h * h).sum()
    return total


@loop
def two_states_over_rows(xp, w, x):
    h = c = xp.zeros(WIDTH)
    for row in x:
        gate = xp.tanh(w.T @ h + row)
        c = 0.5 * c + gate * row
        h = xp.tanh(c) * gate
    return h.sum()


@loop
def columns_and_neighbours(xp, w, x):
    h, y = w[0], x.T
    for t in range(1, len(x) // 2):
        h = xp.tanh(h * y[:, t - 1] + y[:, 2 * t] + y[1, t])
    return h.sum()


@loop
def windows(xp, w, x):
    h = w[0]
    for t in range(len(x) - 2):
        h = xp.tanh(h + (x[t : t + 3] * w).sum(0) + x[t : t + 1, ::-1][0])
    return h.sum()


@loop
def discounted_returns(xp, w, x):
    later, returns = 0.0, []
    for t in reversed(range(len(x))):
        later = x[t] + xp.tanh(w[0]) * later
        returns.insert(0, later)
    return (xp.stack(returns) * x).sum()


@loop
def times(xp, w, x):
    h = w[0]
    for t in range(len(x)):
        h = h + 0.01 * xp.sin(t * 0.01 * h + x[t] / (t + 1))
    return h.sum()


@loop
def summed_list(xp, w, x):
    h, terms = w[0], []
    for t in range(len(x)):
        h = xp.tanh(w @ h + x[t])
        terms.append(h @ x[t])
    return sum(terms) / len(terms) + h.sum()


@loop
def concatenated_list(xp, w, x):
    rows = [w[:2]]
    for row in x:
        rows.append(xp.tanh(rows[-1] + row))
    return (xp.concatenate(rows, 1) * xp.arange(WIDTH * len(rows))).sum()


@loop
def appended_to_an_array(xp, w, x):
    ys, reversed_ = w[:2], w
    for row in x:
        ys = xp.concatenate([ys, xp.tanh(ys[-1] + row)[None]])
        reversed_ = xp.concatenate([ys[-1:].T, reversed_], 1)
    return (ys[2:] * x).sum() + (reversed_.T[3:] * x).sum()


@loop
def second_order(xp, w, x):
    ys = [w[0], w[1]]
    for t in range(len(x)):
        ys.append(xp.tanh(0.9 * ys[-1] - 0.5 * ys[-2] + x[t]))
    return (ys[-1] * ys[-2]).sum()


@loop
def seasons(xp, w, x):
    level, seasonal, total = w[0, 0], [*x[:19, 1]], 0.0
    for t in range(len(x)):
        error = x[t, 0] - level - seasonal[t % 19]
        level = level + 0.3 * error
        seasonal[t % 19] = seasonal[t % 19] + w[1, 1] * error
        total = total + error**2
    return total


@loop
def independent_recurrences(xp, w, x):
    a, b = w[0], w[1, 1]
    for t in range(len(x)):
        a = xp.tanh(a + x[t])
        b = xp.sin(b * x[t, 0] + 1)
    return a.sum() * b


@loop
def forwards_and_backwards(xp, w, x):
    ahead, behind = [w[0]], [w[1]]
    for row in x:
        ahead.append(xp.tanh(ahead[-1] + row))
    for t in reversed(range(len(x))):
        behind.append(xp.tanh(behind[-1] * ahead[t + 1] + 1))
    return xp.stack([a * b for a, b in zip(ahead[1:], behind[:0:-1], strict=True)]).sum()


@loop
def layer_after_layer(xp, w, x):
    rows = [*x]
    for weight in (w, w.T, w * w):
        h, results = xp.zeros(WIDTH), []
        for row in rows:
            h = xp.tanh(weight @ h + row)
            results.append(h)
        rows = results
    return xp.stack(rows, 1).sum()


@loop
def layers_in_each_step(xp, w, x):
    weights, hs = [w + 1, w * w], [w[0], w[1]]
    for row in x:
        for layer, weight in enumerate(weights):
            row = hs[layer] = xp.tanh(weight @ hs[layer] + row)
    return hs[1].sum()


def with_substeps(count, is_observed):
    def f(xp, w, x):
        h, path = w[0], []
        for t in range(len(x)):
            for _ in range(count):
                h = h + 0.01 * xp.sin(h * x[t])
            path.append((h * x[t]).sum() if is_observed else h)
        return xp.stack(path).sum()

    return f


LOOPS["few_substeps"] = with_substeps(3, True)
LOOPS["nothing_but_substeps"] = with_substeps(5, False)


@loop
def alternating_steps(xp, w, x):
    h = w[0]
    for t in range(len(x)):
        h = xp.tanh(h + x[t]) if t % 2 else xp.sin(h * x[t])
    return h.sum()


@loop
def an_odd_first_step(xp, w, x):
    h = w[0]
    for t in range(len(x)):
        h = xp.tanh(h * (0.5 if t else 1.0) + x[max(t - 1, 0)])
    return h.sum()


@loop
def independent_items(xp, w, x):
    return sum([xp.tanh(w @ row).sum() for row in x]) + xp.stack([w @ row for row in x]).max()


def arguments(length):
    rng = np.random.default_rng(length)
    return [0.5 * rng.normal(size=shape) for shape in [(WIDTH, WIDTH), (length, WIDTH)]]


def traced(f, arrays):
    given = [tensors.argument(at, x.shape, x.dtype, True) for at, x in enumerate(arrays)]
    return [f(XP, *given)]


def structure(outputs):
    found = {x: at for at, x in enumerate(in_order(outputs))}
    return [(x.op, x.array is None, [found[it] for it in x.args]) for x in found]


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_keeps_its_value_and_has_one_structure_at_any_length(name):
    structures = []
    for length in (72, 90):
        arrays = arguments(length)
        outputs = rolled(traced(LOOPS[name], arrays))
        verify(outputs)
        np.testing.assert_allclose(replay(outputs, arrays)[0], LOOPS[name](np, *arrays), 1e-11)
        structures.append(structure(outputs))
        assert not any(x.op == "captured" for x in in_order(outputs))
    assert structures[0] == structures[1]


def scans_in(outputs):
    return [x for x in in_order(outputs) if x.op == "scan"]


def check_rolls(f, length=40):
    """For a loss that only tensors can run. Returns the rolled program."""
    arrays = arguments(length)
    outputs = traced(f, arrays)
    short = rolled(outputs)
    verify(short)
    np.testing.assert_allclose(replay(short, arrays), replay(outputs, arrays), 1e-13)
    assert structure(short) == structure(rolled(traced(f, arguments(length + 7))))
    return short


@pytest.mark.parametrize("f", [running_total, layers_in_each_step, independent_recurrences])
def test_the_first_step_is_in_the_loop(f):
    assert [x.detail for x in scans_in(rolled(traced(f, arguments(40))))] == [(40,)]


def test_an_inner_loop_is_rolled_within_the_outer_one():
    outputs = rolled(traced(with_substeps(32, True), arrays := arguments(32)))
    inner, outer = scans_in(outputs)
    assert inner.open_steps == {outer.args[0]}
    np.testing.assert_allclose(replay(outputs, arrays)[0], with_substeps(32, True)(np, *arrays))


def test_steps_may_hold_loops_and_branches():
    def f(xp, w, x):
        h, paths = w[0], []
        for row in x:
            [h], [path] = control.scan(lambda k, s, r=row: ([xp.tanh(s[0] + r[k])], s), [h], WIDTH)
            [h] = control.cond(row[0] > 0, [lambda s: [s[0] * w[1]], lambda s: [s[0] + 1]], [h])
            [h] = control.while_loop(lambda _, s: s[0].sum() > 1, lambda _, s: [s[0] / 2], [h])
            paths.append(xp.vmap(xp.sin)(path))
        return (xp.stack(paths) * h).sum()

    assert len(scans_in(check_rolls(f))) == 2


def test_independent_items_may_hold_loops():
    def f(xp, w, x):
        def item(row):
            return control.scan(lambda k, s: ([xp.tanh(s[0] * w[k])], []), [row], WIDTH)[0][0]

        return xp.stack([item(row) for row in x]).sum()

    assert len(scans_in(check_rolls(f))) == 1


def test_a_long_loop_inside_a_vmap_is_done_for_all_the_rows_at_once():
    def f(xp, w, x):
        def of_row(h):
            for row in x:
                h = xp.tanh(h + row)
            return h, h.sum()

        last, sums = xp.vmap(of_row)(w)
        return (last @ sums).sum()

    [scan] = scans_in(check_rolls(f, 520))
    assert not scan.open_steps


def test_a_loop_inside_a_scan_is_rolled():
    def f(xp, w, x):
        def body(step, states):
            [h] = states
            for row in x:
                h = xp.tanh(h * w[step] + row)
            return [h], [h]

        return control.scan(body, [w[0]], WIDTH)[1][0].sum()

    assert len(scans_in(check_rolls(f))) == 2


def test_what_is_used_outside_a_scan_is_not_drawn_into_it():
    def f(xp, w, x):
        free = [w[0]]

        def body(step, states):
            [h] = states
            for row in x:
                h = xp.tanh(h + row)
                free.append(xp.sin(free[-1]))
            return [h], []

        return (control.scan(body, [w[0]], WIDTH)[0][0] * free[-1]).sum()

    arrays = arguments(40)
    outputs = traced(f, arrays)
    assert replay(rolled(outputs), arrays) == replay(outputs, arrays)


def test_the_results_of_one_scan_are_not_taken_for_steps():
    def f(xp, w, x):
        _, results = control.scan(lambda k, _: ([], [w[k] * row for row in x]), [], WIDTH)
        return xp.stack(results).sum()

    arrays = arguments(40)
    outputs = traced(f, arrays)
    assert replay(rolled(outputs), arrays) == replay(outputs, arrays)


@pytest.mark.parametrize("part", [0, -1, slice(-2, None), slice(None, None, -2), slice(1, 3)])
@pytest.mark.parametrize("order", [1, -1])
def test_a_growing_array_may_be_read_anywhere(part, order):
    def f(xp, w, x):
        ys = w
        for row in x:
            ys = xp.concatenate([ys, xp.sin(row + ys[part].sum(0))[None]][::order])
        return (ys[3:] * x).sum()

    arrays = arguments(8)
    np.testing.assert_allclose(replay(rolled(traced(f, arrays)), arrays)[0], f(np, *arrays))


def test_a_buffer_stays_a_state_that_only_a_slice_update_changes():
    def f(xp, w, x):
        h = xp.zeros(x.shape)
        for t in range(1, len(x)):
            h = updates.update_slice(h, xp.tanh(w @ h[t - 1] + x[t])[None], [t, 0])
        return (h * x).sum()

    [scan] = scans_in(check_rolls(f))
    [following] = scan.args[3:]
    assert (following.op, following.args[0].op) == ("update_slice", "state")


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8])
def test_numbers_with_no_formula_go_into_tables_of_their_dtype(dtype):
    rows = np.random.default_rng(0).normal(size=(50, WIDTH))

    def f(xp, w, x):
        h = (9 * w[0]).astype(dtype)
        for t in range(len(x)):
            number = t * t % 101 if dtype == np.int8 else 0.97**t
            h = xp.where(t in (3, 4, 17), h, h * number + (9 * rows[t]).astype(dtype))
        return (h * x[0]).sum()

    assert len(scans_in(check_rolls(f))) == 1


def test_a_step_with_no_cotangent_is_left_out_of_the_loop():
    """A cotangent of zero would meet the infinite slope of the last root."""

    def f(xp, w, x):
        root, total = w[0, 0], 0.0
        for t in range(len(x)):
            total = total + root
            root = xp.sqrt((root * root + x[t, 0] ** 2) * (len(x) - 1 - t) / 100)
        return total + xp.where(root > 0, 1.0, 2.0)

    check_rolls(f)
    _, gradients = Fused(lambda w, x: [f(XP, w, x)], 2, "float64")(*arguments(40))
    assert all(np.isfinite(each).all() for each in gradients)


def short_loop(xp, w, x):
    return running_total(xp, w, x[:5])


def growing_state(xp, w, x):
    history = x[:1]
    for row in x:
        history = xp.concatenate([history, row[None] * history.sum()])
    return history.sum()


def different_weights(xp, w, x):
    weights = [tensors.argument(2 + at, (WIDTH,), float, True) for at in range(len(x))]
    return math.prod(map(xp.tanh, weights)).sum()


def a_series_on_a_long_array(xp, w, x):
    long, value = xp.broadcast_to(x[0, 0], (1000,)), 0.0
    for power in range(40):
        value = value * long + 1 / (1 + power)
    return value.sum()


@pytest.mark.parametrize(
    "f", [short_loop, growing_state, different_weights, a_series_on_a_long_array]
)
def test_what_cannot_gain_is_left_as_it_is(f):
    outputs = traced(f, arguments(40))
    assert rolled(outputs)[0] is outputs[0]
