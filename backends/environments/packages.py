"""The packages in an environment, and whether they fit together. Only metadata is read."""

import contextlib
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version


@dataclass(frozen=True)
class Package:
    version: str  # without a build's label, such as +cpu
    requires: Sequence[Requirement] = ()
    is_editable: bool = False


Packages = Mapping[str, Package]  # by canonical name


@dataclass(frozen=True, order=True)
class Conflict:
    package: str
    needs: str  # a requirement that is not met

    def __str__(self) -> str:
        return f"{self.package} needs {self.needs}"


def packages_in(path: Sequence[str], python_version: str) -> dict[str, Package]:
    """Of two with one name, the one that an import would find."""
    markers = {
        "python_version": ".".join(python_version.split(".")[:2]),
        "python_full_version": python_version,
        "extra": "",
    }
    found: dict[str, Package] = {}
    for each in metadata.distributions(path=list(path)):
        with contextlib.suppress(InvalidVersion, OSError):  # such as what is left of a removed one
            about = each.metadata
            if not (about and "Name" in about and "Version" in about):
                continue
            requires = list(_requirements(about.get_all("Requires-Dist") or [], markers))
            package = Package(Version(about["Version"]).public, requires, _is_editable(each))
            found.setdefault(canonicalize_name(about["Name"]), package)
    return found


def conflicts(upper: Packages, lower: Packages) -> list[Conflict]:
    """Those that come of laying `upper` over `lower`, and not those within `lower`."""
    merged = {**lower, **upper}
    found = set()
    for name, package in merged.items():
        for requirement in package.requires:
            needed = canonicalize_name(requirement.name)
            if (name in upper or needed in upper) and not _meets(merged.get(needed), requirement):
                found.add(Conflict(name, f"{needed}{requirement.specifier}"))
    return sorted(found)


def requirement_names(requirements: Sequence[str]) -> list[str]:
    return [canonicalize_name(Requirement(each).name) for each in requirements]


def fingerprint(path: Sequence[str]) -> str:
    """It changes when a package comes, goes or changes its version, and reads no file."""
    names = sorted(each.name for folder in path for each in Path(folder).glob("*.*-info"))
    return hashlib.sha256(ascii(names).encode()).hexdigest()


def _requirements(texts: Sequence[str], markers: dict[str, str]) -> Iterator[Requirement]:
    for text in texts:
        with contextlib.suppress(InvalidRequirement):
            requirement = Requirement(text)
            if requirement.marker is None or requirement.marker.evaluate(markers):
                yield requirement


def _is_editable(distribution: metadata.Distribution) -> bool:
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    return bool(origin.get("dir_info", {}).get("editable"))


def _meets(package: Package | None, requirement: Requirement) -> bool:
    return package is not None and requirement.specifier.contains(package.version, prereleases=True)
