"""Lists of values, multiplied out."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from gradmark.results.record.cell import canonical


def multiply_out(lists: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(lists, each, strict=True)) for each in itertools.product(*lists.values())]


def distinct(combinations: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    return list({canonical(each): each for each in combinations}.values())
