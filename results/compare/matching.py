"""Which cell of a base stands for which of a head, though a problem has gained a parameter."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gradmark.results.record.cell import Identity

Defaults = Mapping[str, Mapping[str, Any]]  # by problem, then by parameter
Pair = tuple[Identity | None, Identity | None]


def defaults_of(*descriptions: Iterable[Mapping[str, Any]]) -> Defaults:
    """From the `problems` of any number of runs; the last to name a parameter gives its default."""
    defaults: dict[str, dict[str, Any]] = {}
    for problem in (problem for problems in descriptions for problem in problems):
        known = {name: each["default"] for name, each in problem["parameters"].items()}
        defaults.setdefault(problem["name"], {}).update(known)
    return defaults


def match(base: Sequence[Identity], head: Sequence[Identity], defaults: Defaults) -> list[Pair]:
    """A parameter that only one side has is left out of the identity while at its default."""
    shared = _parameter_names(base) & _parameter_names(head)

    def common(it: Identity) -> Identity:
        usual = defaults.get(it.problem, {})
        kept = {
            name: value
            for name, value in it.params.items()
            if (it.problem, name) in shared or value != usual.get(name, value)
        }
        return replace(it, params=kept)

    waiting: dict[Identity, list[Identity]] = {}
    for it in base:
        waiting.setdefault(common(it), []).append(it)
    pairs: list[Pair] = []
    for it in head:
        partners = waiting.get(common(it))
        pairs.append((partners.pop(0) if partners else None, it))
    return pairs + [(it, None) for left in waiting.values() for it in left]


def _parameter_names(identities: Sequence[Identity]) -> set[tuple[str, str]]:
    return {(it.problem, name) for it in identities for name in it.params}
