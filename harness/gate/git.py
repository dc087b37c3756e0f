"""A commit's files in a folder of their own. The user's checkout, index and stash are only read."""

import os
import shutil
import subprocess
from pathlib import Path

from gradmark.errors import UsageError, unknown

_SUBMODULE = "160000"
_VERSION_FILES = ("_version.py", "version.py", "__version__.py")  # as setuptools-scm writes
_CODE = (".py", ".pyc", ".so", ".pth", ".egg-info", "__pycache__")


def _git(folder: Path, *arguments: str, index: Path | None = None) -> str | None:
    """None if it fails."""
    env = os.environ | ({"GIT_INDEX_FILE": str(index)} if index else {})
    quiet = ["-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false"]
    quiet += ["-c", "core.fsmonitor=false", "-c", f"core.hooksPath={os.devnull}"]
    try:
        done = subprocess.run(["git", *quiet, *arguments], cwd=folder, env=env, capture_output=True)
    except OSError:
        return None
    return os.fsdecode(done.stdout).rstrip("\n") if done.returncode == 0 else None


def _entries(listing: str | None) -> list[str]:
    return [entry for entry in (listing or "").split("\0") if entry]


def top_level(folder: Path) -> Path | None:
    found = _git(folder, "rev-parse", "--show-toplevel")
    return Path(found).resolve() if found else None


def commit_of(repository: Path, ref: str) -> str | None:
    return _git(repository, "rev-parse", "--verify", "-q", "--end-of-options", f"{ref}^{{commit}}")


def missing_ref(repository: Path, ref: str) -> UsageError:
    if _git(repository, "rev-parse", "--is-shallow-repository") == "true":
        return UsageError(
            f"{ref!r} is not in this shallow clone: run `git fetch --unshallow origin`, "
            f"or give actions/checkout `fetch-depth: 0`"
        )
    refs = _git(repository, "for-each-ref", "--sort=-committerdate", "--format=%(refname:short)")
    return UsageError(
        f"{unknown('git ref or folder', ref, ['HEAD', *(refs or '').split()[:12]])} "
        f"If it is only on the remote, run `git fetch` first."
    )


def export(repository: Path, commit: str, target: Path) -> None:
    """Through an index of our own; `git archive` would leave out what is marked export-ignore."""
    target.mkdir(parents=True, exist_ok=True)
    index = target / ".gradmark-index"
    for command in (["read-tree", commit], ["checkout-index", "--all", f"--prefix={target}/"]):
        if _git(repository, *command, index=index) is None:
            raise UsageError(
                f"git cannot check out {commit[:12]} of {repository}: run `git fetch` there, "
                f"or give --base a folder that holds the base"
            )
    index.unlink()
    for entry in _entries(_git(repository, "ls-tree", "-r", "-z", commit)):
        about, _, path = entry.partition("\t")
        mode, _, pinned = about.split()
        if mode == _SUBMODULE and (repository / path / ".git").exists():
            export(repository / path, pinned, target / path)


def link_ignored_data(repository: Path, target: Path) -> None:
    """Both sides need the data sets and version files that git ignores. No other code is linked."""
    listing = _git(repository, "ls-files", "-z", "-o", "-i", "--exclude-standard", "--directory")
    for entry in map(Path, _entries(listing)):
        link = target / entry
        has_place = link.parent.is_dir() and link.parent.resolve().is_relative_to(target)
        if not has_place or os.path.lexists(link):
            continue
        if entry.name in _VERSION_FILES:
            shutil.copyfile(repository / entry, link)
        elif not entry.name.endswith(_CODE):
            link.symlink_to(repository / entry)
