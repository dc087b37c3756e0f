"""The two sides of a gate."""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from itertools import filterfalse
from pathlib import Path

from gradmark.errors import UsageError
from gradmark.gate.lending import Loan, confine_links, make_folder
from gradmark.plan.selection import Selection
from gradmark.problems.loading import PROJECT_MARKERS, import_roots
from gradmark.processes import git
from gradmark.processes.environment import WorkerEnvironment
from gradmark.reports.text.labels import assignments_text
from gradmark.source_tree import SourceTree

# tests/jax/ is no copy of JAX.
_NOT_SOURCE = re.compile(
    r"(test|example|bench|benchmark|doc|demo|script|tutorial|stub|typing)(s|ing)?([-_].*)?"
    r"|(third|vendor|\.).*|build|node_modules|site-packages"
)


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
    loan: Loan | None = None  # unless it runs in the working tree

    @property
    def name(self) -> str:
        """For messages, such as "the base"."""
        return self.environment.tree.side if self.environment.tree else self.title

    def require_files_of(self, error: str) -> None:
        """Stops if its error is about a file that only the working tree has."""
        if self.loan and self.environment.tree:
            self.loan.require_files_of(self.name, error, self.environment.tree.import_roots)

    def explaining_refusals(self) -> AbstractContextManager[None]:
        return self.loan.explaining_refusals(self.name) if self.loan else nullcontext()


def make_sides(base: Base, selection: Selection, scratch: Path) -> tuple[Side, Side]:
    if not (base.tree or base.python or base.env):
        raise UsageError(
            "say what to compare with: --base GIT_REF|DIR, --base-python or --base-env"
        )
    old = new = Side("", WorkerEnvironment(env=selection.env), selection.problems)
    if base.tree:
        here = Path.cwd().resolve()
        head_root, base_root, title = _roots(base.tree, here, scratch.resolve() / "base")
        old = replace(side_in(base_root, head_root, selection, "the base", scratch), title=title)
        roots = _import_roots(selection.problems, here, head_root)
        tree = _Checkout(head_root, head_root).tree("the head", base_root, roots)
        new = replace(new, environment=replace(new.environment, tree=tree))
    title = " with ".join(filter(None, [old.title, base.python, assignments_text(base.env)]))
    python, env = _interpreter(base.python), {**selection.env, **base.env}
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
    here, checkout, scratch = Path.cwd().resolve(), _Checkout(root, working_root), scratch.resolve()
    scripts = [file for name in selection.problems if (file := problem_file(name, here))]
    aside = Path(tempfile.mkdtemp(prefix="lent-", dir=scratch))
    loan = Loan(root, working_root, scripts, aside, is_ours=root.is_relative_to(scratch))
    loan.lend_configured()
    loan.lend_named(str(value) for values in selection.params.values() for value in values)
    loan.require_problem_files(title)
    tree = checkout.tree(title, working_root, _import_roots(selection.problems, here, working_root))
    ignored = [str(path.relative_to(working_root)) for path in git.ignored_paths(working_root)]
    tree = replace(tree, ignored=ignored)
    environment = WorkerEnvironment(folder=checkout.own(here), env=selection.env, tree=tree)
    problems = [checkout.problem(each, here) for each in selection.problems]
    return Side(title, environment, problems, loan)


def copy_commit(repository: Path, commit: str, target: Path) -> None:
    """With no link that leads out of it, and with a folder to stand for the current one."""
    git.export(repository, commit, target)
    confine_links(target, repository)
    here = Path.cwd().resolve().relative_to(repository)
    if not make_folder(target / here, target):
        raise UsageError(f"{here} is no folder in {commit[:8]}: run this from {repository}")


@dataclass(frozen=True)
class _Checkout:
    root: Path
    head_root: Path

    def own(self, path: Path) -> Path:
        """This side's version of a path of the head's. What lies outside the tree is shared."""
        inside = path.is_relative_to(self.head_root)
        return self.root / path.relative_to(self.head_root) if inside else path

    def problem(self, name: str, here: Path) -> str:
        file = problem_file(name, here)
        return f"{self.own(file)}{name.rpartition('.py')[2]}" if file else name

    def tree(self, side: str, other_root: Path, roots: list[Path]) -> SourceTree:
        projects = list(_projects(self.root))
        nested = [root for project in projects[1:] for root in (project / "src", project)]
        own = [*dict.fromkeys(map(str, [*map(self.own, roots), *nested]))]
        return SourceTree(side, str(self.root), str(other_root), own, _packages(projects))


def _import_roots(problems: list[str], here: Path, head_root: Path) -> list[Path]:
    folders = [file.parent for name in problems if (file := problem_file(name, here))]
    roots = [root for folder in (*folders, here) for root in import_roots(folder)]
    roots += [head_root / "src", head_root]
    return [root for root in dict.fromkeys(roots) if root.is_relative_to(head_root)]


def _roots(given: str, here: Path, export_to: Path) -> tuple[Path, Path, str]:
    """The head's root, the base's, and the base's title. A ref beats a folder of the same name."""
    repository = git.top_level(here)
    if repository and (commit := git.commit_of(repository, given)):
        copy_commit(repository, commit, export_to)
        title = given if commit.startswith(given) else f"{given} ({commit[:8]})"
        return repository, export_to, title
    folder = Path(given).expanduser().resolve()
    if folder.is_dir():
        whole = repository and (folder / here.relative_to(repository)).is_dir()
        return repository if repository and whole else here, folder, given
    raise git.missing_ref(repository, given) if repository else git.no_repository(here, given)


def problem_file(problem: str, here: Path) -> Path | None:
    stem, suffix, rest = problem.rpartition(".py")
    return (here / (stem + suffix)).resolve() if suffix and rest[:1] in ("", ":") else None


def _projects(root: Path) -> Iterator[Path]:
    """The root, and then every folder below it that has a project file, as in a monorepo."""
    for folder, children, files in os.walk(root):
        if folder == str(root) or set(files) & set(PROJECT_MARKERS[:3]):
            yield Path(folder)
        is_installed = "pyvenv.cfg" in files or "conda-meta" in children
        children[:] = [] if is_installed else sorted(filterfalse(_NOT_SOURCE.fullmatch, children))


def _packages(projects: list[Path]) -> list[str]:
    """Those beside a project file, or one folder down from it, such as under src/."""
    inits = [
        init
        for project in projects
        for pattern in ("*/__init__.py", "*/*/__init__.py")
        for init in project.glob(pattern)
        if not (init.parent.parent / "__init__.py").exists() and not init.parent.parent.is_symlink()
        if init.parent.parent == project or not _NOT_SOURCE.fullmatch(init.parent.parent.name)
    ]
    return sorted({init.parent.name for init in inits} - set(sys.stdlib_module_names))


def _interpreter(given: str | None) -> str:
    if given is None:
        return sys.executable
    path = Path(given).expanduser()
    found = shutil.which(path / "bin" / "python" if path.is_dir() else given) or shutil.which(path)
    if found is None:
        raise UsageError(
            f"--base-python {given!r} is no interpreter: give a path such as .venv-old/bin/python"
        )
    return str(Path(found).absolute())  # not resolved: a link is what makes it a virtual one
