"""The tensors of a program in the order in which they were made, and which of them are alike."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.symbolic import Length

# These stand for a loop or a branch, and have no value that a state could hold.
WITHOUT_A_VALUE = ("step", "row", "scan", "while", "cond")
_FLAT = ("stop_gradient", "floor", "ceil", "trunc", "rint", "cholesky", "lu")
_TO_THE_VALUE, _TO_ANY_OUTPUT = 1, 2


class Trace:
    """A tensor is known by its position. Each list has an entry for each tensor.

    Two tensors are of one *kind* if they differ only in their operands and in the numbers that
    may change with a step: a constant, a captured array, and where a view starts. They have one
    *form* if their operands have too, so that one expression of the step can stand for both. The
    states of a recurrence never have one form, as each lies deeper than the last.

    Constants, arguments and their views come first, wherever they were made. Otherwise a first
    state that is made within the first step, such as a total's zero, would set that step apart.
    """

    def __init__(self, made: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        inputs = _inputs(made)
        self.tensors = [*inputs, *(x for x in made if x not in inputs)]
        self.first_computed = len(inputs)
        positions = {x: at for at, x in enumerate(self.tensors)}
        self.outputs = [positions[x] for x in outputs]
        self.operands = [tuple([positions[it] for it in _operands(x)]) for x in self.tensors]
        self.kinds = self._kinds()
        self.forms = self._forms()
        self.last_uses = self._last_uses()
        # A step that got no cotangent would get one of zero in a loop, and 0 × inf is NaN.
        self.signatures = [
            4 * kind + paths for kind, paths in zip(self.kinds, self._gradient_paths(), strict=True)
        ]

    def can_be_carried(self, one: int, other: int) -> bool:
        """Whether a state can hold these in turn. It cannot if each lies in a body of its own."""
        x, y = self.tensors[one], self.tensors[other]
        return x.op not in WITHOUT_A_VALUE and x.open_steps == y.open_steps

    def _kinds(self) -> list[int]:
        numbers: dict[Hashable, int] = {}
        types: list[int] = []
        kinds: list[int] = []
        results = Counter[Tensor]()
        for x, operands in zip(self.tensors, self.operands, strict=True):
            types.append(numbers.setdefault((x.dtype, _plain(x.shape)), len(numbers)))
            if x.op in ("stacked", "chosen", "vmap"):
                # The results of one loop cannot be the steps of another, so no two are of a kind.
                loop = x.args[1] if x.op == "vmap" else x.args[0]
                results[loop] += 1
                detail: Hashable = results[loop]
            else:
                detail = _fixed_detail(x)
            key = x.op, detail, types[-1], *[types[at] for at in operands]
            kinds.append(numbers.setdefault(key, len(numbers)))
        return kinds

    def _forms(self) -> list[int]:
        numbers: dict[Hashable, int] = {}
        forms: list[int] = []
        for kind, operands in zip(self.kinds, self.operands, strict=True):
            key = kind, *[forms[at] for at in operands]
            forms.append(numbers.setdefault(key, len(numbers)))
        return forms

    def _last_uses(self) -> list[int]:
        last_uses = [0] * len(self.tensors)
        for user, operands in enumerate([*self.operands, self.outputs]):
            for at in operands:
                last_uses[at] = user
        return last_uses

    def _gradient_paths(self) -> list[int]:
        """Flags for the outputs that each tensor can get a cotangent from."""
        paths = [0] * len(self.tensors)
        for at in self.outputs:
            paths[at] = _TO_ANY_OUTPUT
        paths[self.outputs[0]] |= _TO_THE_VALUE
        for user in reversed(range(len(paths))):
            x = self.tensors[user]
            if x.op not in _FLAT and (x.dtype.kind == "f" or x.op in WITHOUT_A_VALUE):
                operands = self.operands[user]
                for at in operands[1:] if x.op == "ruled" else operands:
                    paths[at] |= paths[user]
        return paths


def _inputs(made: Sequence[Tensor]) -> dict[Tensor, None]:
    """A view of a first state is not among them if later steps take the same of theirs."""
    given: dict[Tensor, None] = {}
    of_states = set()
    for x in made:
        if (not x.args and x.op not in WITHOUT_A_VALUE) or (x.op == "view" and x.args[0] in given):
            given[x] = None
        elif x.op == "view":
            of_states.add(_outline(x))
    found: dict[Tensor, None] = {}
    for x in given:
        if not x.args or _is_constant(x) or (x.args[0] in found and _outline(x) not in of_states):
            found[x] = None
    return found


def _outline(view: Tensor) -> Hashable:
    return _plain(view.args[0].shape), _plain(view.shape)


def _operands(x: Tensor) -> Sequence[Tensor]:
    """PyTorch computes `0 + y` as `y + 0`, which would set a total's first step apart."""
    if x.op == "add" and _is_constant(x.args[1]):
        return x.args[::-1]
    return x.args


def _is_constant(x: Tensor) -> bool:
    return (x.args[0] if x.op == "view" else x).op == "constant"


def _fixed_detail(x: Tensor) -> Hashable:
    if x.op in ("constant", "captured"):
        return None
    if x.op == "view":
        return tuple([(axis, stride) for axis, _, stride in x.detail])
    return _plain(x.detail)


def _plain(numbers: tuple[Any, ...]) -> tuple[Any, ...]:
    """To hash or compare a Length would leave a guard."""
    return tuple([it.text if isinstance(it, Length) else it for it in numbers])
