"""Seeded random losses with loops, branches and updates, which run on tensors and on autograd.

On autograd a loop is Python's own, and an update is a product with a mask.
"""

import random

import autograd.numpy as anp
import numpy as np
from autograd.tracer import getval

from gradmark.compiler.arrays import control, routines, tensors, updates
from gradmark.compiler.frontends import xp

# Steps, and the width of a row: written out, one vector, and a loop.
SIZES = [(9, 3), (10, 7), (12, 2), (1, 3), (8, 66), (19, 5)]
VARIABLES = 4


class OnTensors:
    np = xp

    def scan(self, body, first, length):
        return control.scan(body, [*map(tensors.as_tensor, first)], length)

    def repeat(self, body, first, count, most):
        return control.scan(lambda *given: (body(*given), []), first, most, count)[0]

    def while_loop(self, test, body, first):
        return control.while_loop(test, body, first)

    def switch(self, index, branches, operands):
        return control.cond(index, branches, operands)

    def with_row(self, x, index, row):
        return updates.update_slice(x, row[None], [index, 0])

    def scatter(self, how, x, indices, values):
        return updates.scatter(how, x, [indices], values)

    def by_blas(self, a, b):
        return routines.matrix_product(a, b)

    def as_index(self, x):
        return tensors.cast(x, np.int64)


class OnAutograd:
    np = anp

    def scan(self, body, first, length):
        states, rows = first, []
        for step in range(length):
            states, row = body(np.int64(step), states)
            rows.append(row)
        return states, [anp.stack(each) for each in zip(*rows, strict=True)]

    def repeat(self, body, first, count, most):
        return self.while_loop(lambda step, states: step < count, body, first)

    def while_loop(self, test, body, first):
        states, step = first, np.int64(0)
        while test(step, states):
            states, step = body(step, states), step + 1
        return states

    def switch(self, index, branches, operands):
        return branches[index](operands)

    def with_row(self, x, index, row):
        mask = (np.arange(len(x)) == index)[:, None]
        return x * (1 - mask) + row * mask

    def scatter(self, how, x, indices, values):
        picks = indices[:, None] % len(x) == np.arange(len(x))
        if how == "add":
            return x + anp.dot(values, picks * 1.0)
        is_last = picks & (picks[::-1].cumsum(0)[::-1] == 1)
        return x * (1 - picks.any(0)) + anp.dot(values, is_last * 1.0)

    def by_blas(self, a, b):
        return anp.dot(a, b)

    def as_index(self, x):
        return np.asarray(getval(x)).astype(np.int64)[()]


class Block:
    """Adds values to those that it is given, which are listed by their axes.

    The axes are t, as long as the steps, and d, a row's. An `i` is an index into t.
    """

    def __init__(self, on, seed, values, depth):
        self.on, self.np, self.rng, self.depth = on, on.np, random.Random(seed), depth
        self.values = {axes: [*each] for axes, each in values.items()}
        self.steps, self.width = values["td"][0].shape

    def pick(self, axes):
        """The later values are the likelier."""
        among = self.values[axes]
        return among[max(self.rng.randrange(len(among)) for _ in range(3))]

    def add(self, axes, value):
        self.values[axes].append(value)

    def any_axes(self):
        return self.rng.choice(["", "", "d", "d", "d", "t", "td", "dd"])

    def mixed(self, axes):
        return self.np.tanh(self.pick(axes) * self.pick("") + 0.3 * self.pick(axes))

    def run(self, count):
        plain = [self.element_wise, self.element_wise, self.reshaping, self.indexing, self.updating]
        nested = [self.scan, self.scan, self.history, self.while_loop, self.repeat, self.switch]
        for _ in range(count):
            is_nested = self.rng.random() < [0.55, 0.25, 0.1, 0][self.depth]
            self.rng.choice(nested if is_nested else plain)()
        return self

    def body(self):
        """A function that runs the same random block on whatever it is given."""
        seed, outer = self.rng.random(), {axes: [*each] for axes, each in self.values.items()}

        def run(given):
            block = Block(self.on, seed, outer, self.depth + 1)
            for axes, value in given:
                block.add(axes, value)
            return block.run(4)

        return run

    def element_wise(self):
        np, axes = self.np, self.any_axes()
        a, b, number = self.pick(axes), self.pick(axes), self.pick("")
        forms = [
            lambda: np.sin(a + b) * number,
            lambda: np.exp(-a * a) - 0.5 * b,
            lambda: np.log(1 + a * a) / (2 + number * number),
            lambda: np.where(a > 0.1234, b, np.cos(a)),
            lambda: np.sqrt(a * a + 0.5) - 1,
        ]
        self.add(axes, self.rng.choice(forms)())

    def reshaping(self):
        np, row, rows, matrix = self.np, self.pick("d"), self.pick("td"), self.pick("dd")
        number, series = self.pick(""), self.pick("t")
        forms = [
            ("", lambda: np.mean(row * row)),
            ("", lambda: np.max(row + 1e-3 * np.arange(self.width))),
            ("", lambda: np.mean(rows)),
            ("", lambda: row[-1] * row[0]),
            ("d", lambda: np.tanh(row @ matrix)),
            ("d", lambda: np.mean(rows * series[:, None], axis=0)),
            ("d", lambda: np.concatenate([row[1:], np.reshape(number, (1,))])),
            ("t", lambda: np.concatenate([np.reshape(number, (1,)), series[:-1]])),
            ("t", lambda: np.tanh(rows @ row)),
            ("td", lambda: np.tanh(self.on.by_blas(rows, matrix.T))),
            ("dd", lambda: np.tanh(self.on.by_blas(rows.T, rows) / self.steps)),
            ("dd", lambda: row[:, None] * row - matrix.T),
        ]
        axes, form = self.rng.choice(forms)
        self.add(axes, np.reshape(form(), ()) if not axes else form())

    def indexing(self):
        index, rows, series = self.pick("i"), self.pick("td"), self.pick("t")
        number, indices = self.pick(""), self.pick("indices")
        forms = [
            ("d", lambda: rows[index]),
            ("d", lambda: rows[index - 1]),
            ("", lambda: series[index]),
            ("t", lambda: series[indices]),
            ("td", lambda: rows[indices]),
            ("i", lambda: (index * 2 + self.on.as_index(number > 0.1234)) % self.steps),
        ]
        axes, form = self.rng.choice(forms)
        self.add(axes, form())

    def updating(self):
        if how := self.rng.choice(["add", "set", None]):
            self.add(
                "t", self.on.scatter(how, self.pick("t"), self.pick("indices"), self.pick("t"))
            )
        else:
            self.add("td", self.on.with_row(self.pick("td"), self.pick("i"), self.pick("d")))

    def carried(self):
        """The axes of some states, their first values, and a block that is given them."""
        all_axes, run = [self.any_axes() for _ in range(self.rng.randint(1, 3))], self.body()

        def block(step, states):
            return run([("i", step % self.steps), *zip(all_axes, states, strict=True)])

        def following(step, states):
            inner = block(step, states)
            return [inner.mixed(axes) for axes in all_axes]

        return all_axes, [*map(self.pick, all_axes)], block, following

    def add_all(self, all_axes, values):
        for axes, value in zip(all_axes, values, strict=True):
            self.add(axes, value)

    def scan(self):
        all_axes, first, block, _ = self.carried()

        def body(step, states):
            inner = block(step, states)
            following = [inner.rng.choice([inner.mixed, inner.pick])(axes) for axes in all_axes]
            return following, [inner.pick(""), inner.pick("d")]

        last, stacked = self.on.scan(body, first, self.steps if self.depth < 2 else 2)
        self.add_all(all_axes, last)
        if self.depth < 2:
            self.add_all(["t", "td"], stacked)

    def history(self):
        run, writes = self.body(), self.rng.randint(1, 2)
        has_a_branch = self.rng.random() < 0.5

        def body(step, states):
            [rows] = states
            step = step % self.steps
            inner = run([("i", step), ("td", rows), ("d", rows[step - 1])])
            for _ in range(writes):
                rows = self.on.with_row(rows, inner.pick("i"), inner.mixed("d"))
            return [inner.perhaps_updated(rows) if has_a_branch else rows], []

        self.add("td", self.on.scan(body, [self.pick("td")], 3 if self.depth else self.steps)[0][0])

    def perhaps_updated(self, rows):
        def updated(given):
            old, index, number = given
            return [self.on.with_row(old, index, self.np.sin(old[index - 1] * number))]

        operands = [rows, self.pick("i"), self.pick("")]
        index = self.on.as_index(self.pick("") > 0.1234)
        return self.on.switch(index, [lambda given: given[:1], updated], operands)[0]

    def while_loop(self):
        all_axes, first, _, following = self.carried()

        def test(step, states):
            return (step < 4) & ((step < 1) | (self.np.sum(states[0]) < 0.1234))

        self.add_all(all_axes, self.on.while_loop(test, following, first))

    def repeat(self):
        all_axes, first, _, following = self.carried()
        self.add_all(all_axes, self.on.repeat(following, first, self.pick("i") % 3, 2))

    def switch(self):
        all_axes, operands = [self.any_axes(), self.any_axes()], ["", "d"]

        def branch(run):
            def results(given):
                inner = run([*zip(operands, given, strict=True)])
                return [inner.mixed(axes) for axes in all_axes]

            return results

        branches = [branch(self.body()) for _ in range(self.rng.randint(2, 3))]
        index = (self.pick("i") + self.on.as_index(self.pick("") > 0.1234)) % len(branches)
        self.add_all(all_axes, self.on.switch(index, branches, [*map(self.pick, operands)]))


def random_loss(on, seed, rows, series, row, matrix, indices):
    values = {"td": [rows], "t": [series], "d": [row], "dd": [matrix], "": [row[0], series[-1]]}
    block = Block(on, seed, values | {"indices": [indices], "i": [indices[0] % len(series)]}, 0)
    block.run(5)
    return sum(on.np.mean(on.np.sin(block.values[axes][-1])) for axes in values)


def random_inputs(seed):
    rng, (steps, width) = np.random.default_rng(seed), SIZES[seed % len(SIZES)]
    floats = [rng.normal(size=shape) * 0.7 for shape in [(steps, width), steps, width]]
    matrix = rng.normal(size=(width, width)) / width**0.5
    return [*floats, matrix, rng.integers(-steps, steps, steps)]
