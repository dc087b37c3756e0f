"""The order in which an array program is run, whatever stands for its tensors' values."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.walking import in_order

V = TypeVar("V")
_RESULTS = ("final", "stacked", "chosen")  # of a loop or a branch, which is run once for them all
_WITHOUT_A_VALUE = ("scan", "while", "cond")


class _Body(NamedTuple):
    tensors: list[Tensor]
    states: list[Tensor]
    last_uses: dict[Tensor, list[Tensor]]  # the values that can be dropped after each tensor


class Interpreter(ABC, Generic[V]):
    def __init__(self) -> None:
        self._groups: dict[tuple[Tensor, frozenset[Tensor]], list[Tensor]] = {}
        self._bodies: dict[tuple[int, ...], _Body] = {}

    def results(self, outputs: Sequence[Tensor]) -> list[V]:
        self._groups, self._bodies = {}, {}
        for x in in_order(outputs):
            if x.op in _RESULTS:
                self._groups.setdefault((x.args[0], x.open_steps), []).append(x)
        return self.run(outputs, {}, None)

    @abstractmethod
    def computed(self, x: Tensor, args: list[V]) -> V:
        """Of an operation that has no body."""

    @abstractmethod
    def scan(self, loop: Tensor, results: Sequence[Tensor], values: dict[Tensor, V]) -> list[V]: ...

    @abstractmethod
    def while_loop(
        self, loop: Tensor, results: Sequence[Tensor], values: dict[Tensor, V]
    ) -> list[V]: ...

    @abstractmethod
    def cond(
        self, choice: Tensor, results: Sequence[Tensor], values: dict[Tensor, V]
    ) -> list[V]: ...

    @abstractmethod
    def vmap(self, x: Tensor, values: dict[Tensor, V]) -> V: ...

    def run(self, wanted: Sequence[Tensor], known: dict[Tensor, V], step: Tensor | None) -> list[V]:
        """What depends on the step is computed. All else is `known`, as are the open steps."""
        values, body = dict(known), self._body(wanted, step)
        controls = {"scan": self.scan, "while": self.while_loop, "cond": self.cond}
        for x in body.tensors:
            is_ready = all(each in values for each in x.open_steps)
            if x in values or x.op in _WITHOUT_A_VALUE or not is_ready:
                continue
            if x.op in _RESULTS:
                group, control = self._group(x), x.args[0]
                values.update(zip(group, controls[control.op](control, group, values), strict=True))
            elif x.op == "vmap":
                values[x] = self.vmap(x, values)
            else:
                values[x] = self.computed(x, [values[each] for each in x.args])
            for each in body.last_uses.get(x, ()):
                del values[each]
        return [values[each] for each in wanted]

    def run_step(
        self,
        step: Tensor,
        wanted: Sequence[Tensor],
        values: dict[Tensor, V],
        count: V,
        states: Sequence[V],
    ) -> list[V]:
        own = {x: states[x.detail[0]] for x in self._body(wanted, step).states}
        return self.run(wanted, values | {step: count} | own, step)

    def _group(self, result: Tensor) -> list[Tensor]:
        return self._groups[result.args[0], result.open_steps]

    def _body(self, wanted: Sequence[Tensor], step: Tensor | None) -> _Body:
        def inside(tensors: Sequence[Tensor]) -> list[Tensor]:
            return [x for x in tensors if step is None or step in x.open_steps]

        def operands(x: Tensor) -> list[Tensor]:
            users = self._group(x) if x.op in _RESULTS else [x]
            return inside([each for user in users for each in user.args])

        key = id(step), *map(id, wanted)
        if key not in self._bodies:
            ordered = in_order(inside(wanted), operands)
            states = [x for x in ordered if x.op == "state" and x.args[0] is step]
            self._bodies[key] = _Body(ordered, states, _last_uses(ordered, wanted))
        return self._bodies[key]


def _last_uses(ordered: Sequence[Tensor], wanted: Sequence[Tensor]) -> dict[Tensor, list[Tensor]]:
    """What a loop or a branch uses is never dropped, since its body runs out of turn."""
    last_users, kept = dict[Tensor, Tensor](), set(wanted)
    for x in ordered:
        has_a_body = x.op in (*_RESULTS, *_WITHOUT_A_VALUE, "vmap")
        for each in x.args:
            if has_a_body or each.open_steps != x.open_steps or each.op in ("step", "row"):
                kept.add(each)
            last_users[each] = x
    found: dict[Tensor, list[Tensor]] = {}
    for each, user in last_users.items():
        if each not in kept:
            found.setdefault(user, []).append(each)
    return found
