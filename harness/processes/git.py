"""What git knows, and a commit's files in a folder of their own.

The user's checkout, index and stash are only read.
"""

import os
import subprocess
from pathlib import Path

from gradmark.diagnostics import Diagnostic, diagnostic_of
from gradmark.errors import UsageError, unknown

_SUBMODULE = "160000"
# A shallow clone follows one branch alone, so a plain fetch brings no other.
_EVERY_BRANCH = "'+refs/heads/*:refs/remotes/origin/*'"


def _run(
    folder: Path, *arguments: str, index: Path | None = None
) -> subprocess.CompletedProcess[bytes]:
    env = os.environ | {"LC_ALL": "C"} | ({"GIT_INDEX_FILE": str(index)} if index else {})
    quiet = ["-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false"]
    quiet += ["-c", "core.fsmonitor=false", "-c", f"core.hooksPath={os.devnull}"]
    try:
        return subprocess.run(["git", *quiet, *arguments], cwd=folder, env=env, capture_output=True)
    except OSError as error:
        return subprocess.CompletedProcess("git", 1, b"", f"it cannot be run: {error}".encode())


def _git(folder: Path, *arguments: str) -> str | None:
    """None if it fails."""
    done = _run(folder, *arguments)
    return os.fsdecode(done.stdout).rstrip("\n") if done.returncode == 0 else None


def _complaint(done: subprocess.CompletedProcess[bytes]) -> str:
    return " ".join(os.fsdecode(done.stderr).split())


def _entries(listing: str | None) -> list[str]:
    return [entry for entry in (listing or "").split("\0") if entry]


def top_level(folder: Path) -> Path | None:
    found = _git(folder, "rev-parse", "--show-toplevel")
    return Path(found).resolve() if found else None


def no_repository(folder: Path, given: str) -> UsageError:
    return UsageError(Diagnostic("base-not-found", base=given, git=why_no_repository(folder)))


def why_no_repository(folder: Path) -> str:
    return _complaint(_run(folder, "rev-parse", "--show-toplevel"))


def commit_of(repository: Path, ref: str) -> str | None:
    return _git(repository, "rev-parse", "--verify", "-q", "--end-of-options", f"{ref}^{{commit}}")


def subject(repository: Path, commit: str) -> str:
    return _git(repository, "log", "-1", "--no-show-signature", "--format=%s", commit, "--") or ""


def parents(repository: Path, commit: str) -> list[str]:
    return (_git(repository, "rev-parse", f"{commit}^@") or "").split()


def merge_base(repository: Path, one: str, other: str) -> str | None:
    return _git(repository, "merge-base", one, other)


def chain(repository: Path, first: str, last: str) -> list[str]:
    """Each commit is a parent of the next, and the first parent where that leads to `first`.

    It is empty unless `first` is an ancestor of `last`.
    """
    listing = _git(repository, "rev-list", "--ancestry-path", "--parents", f"{first}..{last}", "--")
    between = {commit: rest for commit, *rest in map(str.split, (listing or "").splitlines())}
    found = [last] if between else []
    while found and found[-1] != first:
        found.append(next(each for each in between[found[-1]] if each in between or each == first))
    return found[::-1]


def working_files(folder: Path) -> list[Path]:
    """Those under it that git tracks, or could."""
    listing = _git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    return [folder / entry for entry in _entries(listing)]


def tracked_files(folder: Path) -> list[Path]:
    """Those under it, and in its submodules. Outside a repository there are none."""
    listing = _git(folder, "ls-files", "-z", "--cached", "--recurse-submodules")
    return [folder / entry for entry in _entries(listing)]


def ignored_paths(folder: Path) -> list[Path]:
    """Those under it, and in its submodules. A folder stands for all that it holds."""
    listing = _git(folder, "ls-files", "-z", "-o", "-i", "--exclude-standard", "--directory")
    found = [folder / entry for entry in _entries(listing)]
    for entry in _entries(_git(folder, "ls-files", "-z", "--stage")):
        about, _, path = entry.partition("\t")
        if about.startswith(_SUBMODULE) and (folder / path / ".git").exists():
            found += ignored_paths(folder / path)
    return found


def is_ignored(file: Path) -> bool:
    return _git(file.parent, "check-ignore", "--quiet", "--", f"./{file.name}") is not None


def files_of(repository: Path, commit: str) -> set[Path]:
    """Where they would be in the working tree."""
    listing = _git(repository, "ls-tree", "-r", "-z", "--name-only", commit)
    return {repository / entry for entry in _entries(listing)}


def missing_ref(repository: Path, ref: str) -> UsageError:
    if _git(repository, "rev-parse", "--is-shallow-repository") == "true":
        return UsageError(Diagnostic("ref-not-in-shallow-clone", ref=ref, refspec=_EVERY_BRANCH))
    refs = _git(repository, "for-each-ref", "--sort=-committerdate", "--format=%(refname:short)")
    cause = diagnostic_of(unknown("git ref or folder", ref, ["HEAD", *(refs or "").split()[:12]]))
    return UsageError(Diagnostic("ref-not-found", unknown=cause, refspec=_EVERY_BRANCH))


def export(repository: Path, commit: str, target: Path) -> None:
    """Through an index of our own; `git archive` would leave out what is marked export-ignore."""
    target.mkdir(parents=True, exist_ok=True)
    index = target / ".gradmark-index"
    for command in (["read-tree", commit], ["checkout-index", "--all", f"--prefix={target}/"]):
        if (done := _run(repository, *command, index=index)).returncode:
            raise UsageError(
                Diagnostic(
                    "checkout-failed",
                    commit=commit[:12],
                    repository=str(repository),
                    git=_complaint(done),
                )
            )
    index.unlink()
    for entry in _entries(_git(repository, "ls-tree", "-r", "-z", commit)):
        about, _, path = entry.partition("\t")
        mode, _, pinned = about.split()
        if mode == _SUBMODULE and (repository / path / ".git").exists():
            export(repository / path, pinned, target / path)
