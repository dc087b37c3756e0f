"""`xp`'s transforms in plain Python, for a framework that has no construct of its own."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from gradmark.backends.errors import UnsupportedError
from gradmark.diagnostics import Diagnostic
from gradmark.problems.definition import Function
from gradmark.problems.errors import ProblemError
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.trees import Tree
from gradmark.problems.types import Array, Namespace

has_met_bounded_loop = False  # in this process; until then there is nothing to watch


def scan(
    xp: Namespace,
    f: Function,
    init: Tree,
    xs: Tree = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Tree, Tree]:
    items = _slices(xp, xs) if xs is not None else [None] * scan_length(xs, length)
    carry, ys = init, []
    for x in items[::-1] if reverse else items:
        carry, y = f(carry, x)
        ys.append(y)
    return carry, _stacked(xp, ys[::-1] if reverse else ys, 0)


def scan_length(xs: Tree, length: int | None) -> int:
    if xs is not None:
        return len(trees.leaves(xs)[0])
    if length is None:
        raise ProblemError("xp.scan has nothing to count its steps by: give xs or length")
    return length


def require_step_count(max_steps: Any) -> None:
    if max_steps is None:
        return
    if not (hasattr(max_steps, "__index__") and max_steps >= 0):
        raise ProblemError(f"xp.while_loop has max_steps={max_steps!r}: give a whole number from 0")
    meet_bounded_loop()


def meet_bounded_loop() -> None:
    global has_met_bounded_loop
    has_met_bounded_loop = True


def call_if_any(xp: Namespace, flags: Array, action: Callable[[], None]) -> None:
    """For the watch on loops. Under a framework's own `vmap`, any row's flag counts."""
    if xp.any(flags):
        action()


def while_loop(
    xp: Namespace, cond: Function, body: Function, init: Tree, max_steps: int | None = None
) -> Tree:
    require_step_count(max_steps)
    state = init
    for _ in itertools.count() if max_steps is None else range(max_steps):
        if not cond(state):
            break
        state = body(state)
    return state


def masked_while_loop(
    xp: Namespace, run_scan: Function, cond: Function, body: Function, init: Tree, max_steps: int
) -> Tree:
    """It takes every step, and keeps those for which `cond` held.

    A spare step starts from a constant `init`, so that it cannot put a NaN into the derivative.
    """
    require_step_count(max_steps)

    def where(going: Array, one: Tree, other: Tree) -> Tree:
        pairs = zip(trees.leaves(one), trees.leaves(other), strict=True)
        return trees.rebuild(one, [xp.where(going, *pair) for pair in pairs])

    def step(state: Tree, _: None) -> tuple[Tree, None]:
        going = xp.asarray(cond(state))
        return where(going, body(where(going, state, spare)), state), None

    start = trees.map_leaves(xp.asarray, init)
    # A copy, as torch.compile's scan refuses arrays that share memory.
    spare = trees.map_leaves(xp.stop_gradient, where(xp.asarray(True), start, start))
    return run_scan(step, start, length=max_steps)[0] if max_steps else start


def switch(xp: Namespace, index: Array, branches: Sequence[Function], *operands: Array) -> Tree:
    """For translations: the tuple that the branch at the index gives. All the branches are run.

    One that is not taken has constant operands, so that it cannot put a NaN into the derivative.
    """
    results: Tree = None
    for number, branch in enumerate(branches):
        is_taken = xp.equal(index, number)
        own = branch(*(xp.where(is_taken, x, xp.stop_gradient(x)) for x in operands))
        pairs = zip(own, own if results is None else results, strict=True)
        results = own if results is None else tuple(xp.where(is_taken, *pair) for pair in pairs)
    return results


def eager_switch(
    xp: Namespace, index: Array, branches: Sequence[Function], *operands: Array
) -> Tree:
    """Only the branch that is taken is run, unless the index has no value to ask for."""
    try:
        taken = next(at for at in range(len(branches)) if index == at)
    except (RuntimeError, UnsupportedError):  # under a vmap, or in a search for a pattern
        return switch(xp, index, branches, *operands)
    return branches[taken](*operands)


def vmap(xp: Namespace, f: Function, in_axes: Any = 0, out_axes: int = 0) -> Function:
    def mapped(*args: Tree) -> Tree:
        leaves, build = trees.leaves(args), trees.builder(args)
        pairs = enumerate(zip(leaves, axes_of_leaves(in_axes, args), strict=True))
        sliced = {at: xp.unstack(leaf, axis=axis) for at, (leaf, axis) in pairs if axis is not None}
        results = []
        for row in zip(*sliced.values(), strict=True):
            given = dict(zip(sliced, row, strict=True))
            results.append(f(*build(given.get(at, leaf) for at, leaf in enumerate(leaves))))
        return _stacked(xp, results, out_axes)

    return mapped


def axes_of_leaves(axes: Any, tree: Tree) -> list[int | None]:
    """An axis stands for all the leaves below it."""
    if isinstance(axes, dict):
        return [axis for key in tree for axis in axes_of_leaves(axes[key], tree[key])]
    if isinstance(axes, list | tuple):
        return [axis for pair in zip(axes, tree, strict=True) for axis in axes_of_leaves(*pair)]
    return [axes] * len(trees.leaves(tree))


def _slices(xp: Namespace, tree: Tree) -> list[Tree]:
    build = trees.builder(tree)
    columns = [xp.unstack(leaf) for leaf in trees.leaves(tree)]
    return [build(iter(row)) for row in zip(*columns, strict=True)]


def _stacked(xp: Namespace, results: Sequence[Tree], axis: int) -> Tree:
    if not results or results[0] is None:
        return None
    columns = zip(*map(trees.leaves, results), strict=True)
    return trees.rebuild(
        results[0], [None if each[0] is None else xp.stack(each, axis) for each in columns]
    )


class CustomVjp:
    """What `xp.custom_vjp` returns. A framework's `attach` calls it with its rule in force."""

    def __init__(
        self,
        attach: "Callable[[Ruled, list[Any]], Tree]",
        fun: Function,
        nondiff_argnums: Sequence[int] = (),
    ) -> None:
        self._attach, self._fun, self._static = attach, fun, tuple(nondiff_argnums)
        self._rule: tuple[Function, Function] | None = None
        self.jvp: Function | None = None  # a translation may have a rule for forward mode too

    def defvjp(self, fwd: Function, bwd: Function) -> None:
        self._rule = fwd, bwd

    def __call__(self, *args: Any) -> Tree:
        if self._rule is None:
            raise ProblemError("an xp.custom_vjp function has no rule: call its defvjp(fwd, bwd)")
        ruled = Ruled(self._fun, self._rule, args, self._static, self.jvp)
        return self._attach(ruled, trees.leaves(ruled.moving))


class Ruled:
    """One call of a function with a rule, in terms of the leaves of its moving arguments."""

    def __init__(
        self,
        fun: Function,
        rule: tuple[Function, Function],
        args: Sequence[Any],
        static: tuple[int, ...],
        jvp: Function | None = None,
    ) -> None:
        self._fun, (self._fwd, self._bwd), self._jvp = fun, rule, jvp
        self._static = {at: arg for at, arg in enumerate(args) if at in static}
        self.moving = [arg for at, arg in enumerate(args) if at not in static]

    def _args(self, leaves: Sequence[Any]) -> list[Any]:
        args: list[Any] = trees.rebuild(self.moving, leaves)
        for at, arg in self._static.items():
            args.insert(at, arg)
        return args

    def value(self, leaves: Sequence[Any]) -> Tree:
        return self._fun(*self._args(leaves))

    def forward(self, leaves: Sequence[Any]) -> tuple[Tree, Tree]:
        value, residuals = self._fwd(*self._args(leaves))
        return value, residuals

    def tangents(self, leaves: Sequence[Any], seeds: Sequence[Any]) -> Tree:
        """Those of the results, from one for each leaf that is a float."""
        if self._jvp is None:
            raise UnsupportedError(Diagnostic("no-forward-rule", transform="xp.custom_vjp"))
        return self._jvp(tuple(leaves), tuple(seeds))

    def backward(self, residuals: Tree, cotangent: Tree) -> list[Any]:
        """A cotangent for each leaf, with None for zero."""
        pulled = self._bwd(*self._static.values(), residuals, cotangent)
        if not isinstance(pulled, tuple) or len(pulled) != len(self.moving):
            raise ProblemError(
                f"the bwd of an xp.custom_vjp must return a tuple of {len(self.moving)}: "
                f"a cotangent, or None, for each argument"
            )
        leaves: list[Any] = []
        for arg, its in zip(self.moving, pulled, strict=True):
            leaves += (
                [None] * len(trees.leaves(arg)) if its is None else trees.leaves_like(arg, its)
            )
        return leaves
