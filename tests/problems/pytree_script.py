"""A script with pytree classes of every kind. It pickles trees of them into the file it is given.

Each tree has the numbers 1 and 2 as its leaves, and a 3 as static data where it can have any.
"""

import dataclasses
import sys
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
from flax import struct
from jax import tree_util
from jax.tree_util import GetAttrKey

from gradmark.problems import reducers


@tree_util.register_dataclass
@dataclasses.dataclass
class Marked:
    power: int = dataclasses.field(metadata={"static": True})
    w: jax.Array
    b: jax.Array


@dataclasses.dataclass(frozen=True, slots=True)
class Listed:
    b: jax.Array
    power: int
    w: jax.Array
    spare: int = 0


tree_util.register_dataclass(Listed, ["w", "b"], ["power"], drop_fields=["spare"])


class Plain:
    def __init__(self, w, b, power=3):
        self.w, self.b, self.power = w, b, power


class Fields(Plain):
    pass


class Functions(Plain):
    pass


class Keyed(Plain):
    pass


def flatten(it):
    return (it.w, it.b), it.power


tree_util.register_dataclass(Fields, ["w", "b"], ["power"])
tree_util.register_pytree_node(Functions, flatten, lambda power, it: Functions(*it, power))
tree_util.register_pytree_with_keys(
    Keyed,
    lambda it: (((GetAttrKey("w"), it.w), (GetAttrKey("b"), it.b)), it.power),
    lambda power, it: Keyed(*it, power),
    flatten,
)
tree_util.register_pytree_node(
    SimpleNamespace, flatten, lambda power, it: SimpleNamespace(w=it[0], b=it[1], power=power)
)
tree_util.register_static(Fraction)


@tree_util.register_pytree_node_class
class Methods(Plain):
    tree_flatten = flatten

    @classmethod
    def tree_unflatten(cls, power, children):
        return cls(*children, power)


@tree_util.register_pytree_with_keys_class
class KeyedMethods(Methods):
    def tree_flatten_with_keys(self):
        return ((GetAttrKey("w"), self.w), (GetAttrKey("b"), self.b)), self.power


@tree_util.register_static
class Power(int):
    pass


class Weight(eqx.Module):
    w: jax.Array
    power: int = eqx.field(static=True)


class Affine(Weight):
    b: jax.Array


@struct.dataclass
class Struct:
    w: jax.Array
    b: jax.Array
    power: int = struct.field(pytree_node=False, default=3)


class Node(struct.PyTreeNode):
    w: jax.Array
    b: jax.Array
    power: int = struct.field(pytree_node=False, default=3)


class Pair(NamedTuple):
    w: jax.Array
    b: jax.Array


def local(w, b):
    @tree_util.register_dataclass
    @dataclasses.dataclass
    class Local:
        w: jax.Array
        b: jax.Array

    return Local(w, b)


class Forgetful(Methods):
    def __getstate__(self):
        return vars(self) | {"b": None}


tree_util.register_pytree_node_class(Forgetful)

one, two = np.array([1.0]), np.array([2.0])
trees = {
    "marked": Marked(3, one, two),
    "listed": Listed(two, 3, one),
    "fields": Fields(one, two),
    "functions": Functions(one, two),
    "keyed": Keyed(one, two),
    "imported": SimpleNamespace(w=one, b=two, power=3),
    "methods": Methods(one, two),
    "keyed methods": KeyedMethods(one, two),
    "static": [one, Power(3), Fraction(3), two],
    "equinox": Affine(one, 3, two),
    "struct": Struct(one, two),
    "node": Node(one, two),
    "named tuple": Pair(one, two),
    "local": local(one, two),
    "nested": Marked(3, Weight(Keyed(one, None), 3), {"in": Node(None, Pair(None, two))}),
    "forgetful": Forgetful(one, two),
}
# Each is in a closure, and in a pickle of its own.
pickles = {name: reducers.dumps(lambda tree=tree: tree) for name, tree in trees.items()}
Path(sys.argv[1]).write_bytes(reducers.dumps(pickles))
