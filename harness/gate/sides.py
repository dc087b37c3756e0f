"""The two sides of a gate."""

import sys
import tempfile
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

from gradmark.errors import UsageError
from gradmark.gate import layout
from gradmark.gate.checkout import Checkout, copy_commit
from gradmark.gate.file_guard import FileGuard
from gradmark.gate.lending import Loan
from gradmark.plan.selection import Selection
from gradmark.processes import git
from gradmark.processes.environment import WorkerEnvironment, python_named
from gradmark.reports.text.labels import assignments_text


@dataclass(frozen=True)
class Base:
    """How the base differs from the working tree, as it stands in this interpreter."""

    tree: str | None = None  # a git ref or a folder
    python: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Side:
    title: str
    environment: WorkerEnvironment
    problems: list[str]  # as this side spells them
    # A side that runs in the working tree has neither
    loan: Loan | None = None
    guard: FileGuard | None = None

    def explaining_refusals(self) -> AbstractContextManager[None]:
        return self.guard.explaining_refusals() if self.guard else nullcontext()


def make_sides(base: Base, selection: Selection, scratch: Path) -> tuple[Side, Side]:
    """The base, and the head."""
    if not (base.tree or base.python or base.env):
        raise UsageError(
            "say what to compare with: --base GIT_REF|DIR, --base-python or --base-env"
        )
    if base.tree:
        old, new = _sides_in_two_trees(base.tree, selection, scratch)
    else:
        old = new = Side("", WorkerEnvironment(env=selection.env), selection.problems)
    title = " with ".join(filter(None, [old.title, base.python, assignments_text(base.env)]))
    python = sys.executable if base.python is None else python_named("--base-python", base.python)
    env = {**selection.env, **base.env}
    return (
        replace(old, title=title, environment=replace(old.environment, python=python, env=env)),
        replace(new, title="the working tree"),
    )


def side_in(
    root: Path, working_root: Path, selection: Selection, title: str, scratch: Path
) -> Side:
    """One that runs the code under `root`, wherever the working tree's would have run.

    It is lent what pyproject.toml and `--param` name. What a default names must wait for loading.
    """
    here, scratch = Path.cwd().resolve(), scratch.resolve()
    files = layout.problem_files(selection.problems, here)
    checkout = Checkout(root, root.is_relative_to(scratch), working_root, here, files)
    loan = Loan(checkout, aside=Path(tempfile.mkdtemp(prefix="lent-", dir=scratch)))
    loan.lend_configured()
    loan.lend_named(str(value) for values in selection.params.values() for value in values)

    roots = layout.roots_within(working_root, selection.problems, here)
    tree = layout.source_tree(title, root, working_root, [checkout.own(each) for each in roots])
    ignored = [str(path.relative_to(working_root)) for path in git.ignored_paths(working_root)]
    tree = replace(tree, ignored=ignored)
    guard = FileGuard(checkout, tree)
    guard.require_problem_files()

    environment = WorkerEnvironment(folder=checkout.own(here), env=selection.env, tree=tree)
    problems = [_own_problem(checkout, name) for name in selection.problems]
    return Side(title, environment, problems, loan, guard)


def _sides_in_two_trees(given: str, selection: Selection, scratch: Path) -> tuple[Side, Side]:
    here = Path.cwd().resolve()
    head_root, base_root, title = _roots(given, here, scratch.resolve() / "base")
    base = side_in(base_root, head_root, selection, "the base", scratch)
    roots = layout.roots_within(head_root, selection.problems, here)
    tree = layout.source_tree("the head", head_root, base_root, roots)
    head = Side("", WorkerEnvironment(env=selection.env, tree=tree), selection.problems)
    return replace(base, title=title), head


def _roots(given: str, here: Path, export_to: Path) -> tuple[Path, Path, str]:
    """The head's root, the base's, and the base's title. A ref beats a folder of the same name."""
    repository = git.top_level(here)
    if repository and (commit := git.commit_of(repository, given)):
        copy_commit(repository, commit, export_to)
        title = given if commit.startswith(given) else f"{given} ({commit[:8]})"
        return repository, export_to, title
    folder = Path(given).expanduser().resolve()
    if not folder.is_dir():
        raise git.missing_ref(repository, given) if repository else git.no_repository(here, given)
    if repository and (folder / here.relative_to(repository)).is_dir():  # the whole repository's
        return repository, folder, given
    return here, folder, given


def _own_problem(checkout: Checkout, name: str) -> str:
    file = layout.problem_file(name, checkout.here)
    if file is None:
        return name
    _, _, after_the_file = name.rpartition(".py")
    return f"{checkout.own(file)}{after_the_file}"
