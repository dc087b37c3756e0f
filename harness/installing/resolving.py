"""Which packages an overlay must hold: those that the user lacks, or has in an unfit version."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gradmark.backends.environments.packages import Conflict, Package, Packages, conflicts
from gradmark.errors import LoadError
from gradmark.installing.uv import is_address

# An index would give PyTorch's build for CUDA, which is gigabytes, and another gradmark.
NEVER_FETCHED = frozenset({"gradmark", "torch"})

# From requirements, the preferred versions and the names to leave out, to a version of each.
Resolver = Callable[[Sequence[str], dict[str, str], set[str]], dict[str, str]]


@dataclass(frozen=True)
class Resolution:
    versions: dict[str, str]  # of what is to be installed
    conflicts: list[Conflict]  # what the user's packages need, and would not get there


def resolve(requirements: Sequence[str], users: Packages, resolver: Resolver) -> Resolution:
    """If that would break a package of the user's, as a new jaxlib breaks jax, it moves too."""
    left_out = {name for name, each in users.items() if each.is_editable} | NEVER_FETCHED
    preferred = {name: each.version for name, each in users.items() if name not in left_out}

    def attempt(wanted: Sequence[str]) -> Resolution:
        resolved = resolver(wanted, preferred, left_out)
        changed = {name: it for name, it in resolved.items() if preferred.get(name) != it}
        upper = {
            name: Package(version) for name, version in changed.items() if not is_address(version)
        }
        return Resolution(changed, conflicts(upper, users))

    wanted = list(requirements)
    best = attempt(wanted)
    tried: set[str] = set()
    while True:
        remedies = {it.needs if it.package in left_out else it.package for it in best.conflicts}
        if remedies <= tried:
            return best
        remedy = min(remedies - tried)
        tried.add(remedy)
        try:
            best = attempt([*wanted, remedy])
        except LoadError:  # no release of it fits, or the index does not have it
            continue
        wanted.append(remedy)
