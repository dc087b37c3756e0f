"""Which lengths a derived file has compiled in, of those that it could have left open."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence

from gradmark.compiler.arrays.sizes import Symbol
from gradmark.compiler.compiling import Generated
from gradmark.compiler.lengths import formulas
from gradmark.compiler.lengths.generalising import MAX_STEP, MAX_WIDTH


def sentence(generated: Generated, names: Sequence[str]) -> str:
    """Empty if there are none. `names` are the inputs'."""
    by_input = defaultdict[str, list[str]](list)
    for path, axis, length in _fixed(generated):
        owners = (name for name in names if path.startswith(name))
        amount = f"{length:,} rows" if axis == 0 else f"{length:,} along axis {axis}"
        name = max(owners, key=len, default=path)
        by_input[name].append(amount if name == path else f"{amount} in {path.removeprefix(name)}")
    if not by_input:
        return ""
    parts = [
        f"{name} ({', '.join(found) if len(found) <= 2 else f'{len(found)} of its lengths'})"
        for name, found in by_input.items()
    ]
    return f"These lengths are compiled in, and no others are taken: {'; '.join(parts)}."


def remark(generated: Generated, names: Sequence[str]) -> str:
    """A paragraph for the file's docstring, or nothing."""
    if not (text := sentence(generated, names)):
        return ""
    escaped = text.encode("unicode_escape").decode().replace('"', '\\"')
    return "\n\n" + textwrap.fill(escaped, 100, break_long_words=False, break_on_hyphens=False)


def _fixed(generated: Generated) -> Iterator[tuple[str, int, int]]:
    shapes, requirements = generated.trace.shapes, generated.program.requirements
    lengths = {n.text: n.value for shape in shapes for n in shape if isinstance(n, Symbol)}
    free = {name for name in lengths if _can_change(name, lengths, requirements)}
    for path, shape in zip(generated.paths, shapes, strict=True):
        for axis, n in enumerate(shape):
            if isinstance(n, Symbol):
                if n.text not in free:
                    yield path, axis, n.value
            elif axis == 0 or n > MAX_WIDTH:
                yield path, axis, n


def _can_change(name: str, lengths: dict[str, int], requirements: Sequence[str]) -> bool:
    """Whether another passes the file's tests: alone, with its equals, or with all the rest."""
    n = lengths[name]
    equals = [other for other in lengths if lengths[other] == n]
    others = [it for it in (2 * n, *range(n - MAX_STEP, n + MAX_STEP + 1)) if it > 0 and it != n]
    trials = [lengths | dict.fromkeys(group, it) for group in ([name], equals) for it in others]
    if n:
        trials.append({other: 2 * length for other, length in lengths.items()})
    return any(all(formulas.gives(it, trial, True, 0.0) for it in requirements) for trial in trials)
