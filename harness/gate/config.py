"""Thresholds from `[tool.gradmark]` in the user's pyproject.toml."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from gradmark.backends.catalogue import BACKENDS
from gradmark.diagnostics import Diagnostic, diagnostic_of
from gradmark.errors import UsageError, unknown
from gradmark.plan.backend_names import selected_backends
from gradmark.plan.parsing import byte_count, duration, percentage
from gradmark.problems.catalogue import BUILT_IN
from gradmark.results.compare.thresholds import DEFAULTS, Policy, Thresholds
from gradmark.results.record.cell import Cell
from gradmark.results.record.comparison import METRICS, Metric
from gradmark.user_files.named import FILES_KEY, project_file, project_settings

_Reader = Callable[[str, str], float]  # of a setting's name and its text

_FLOORS: Mapping[Metric, _Reader] = {
    "time": duration,
    "memory": partial(byte_count, least=0),
    "compile": duration,
}
_KEYS: Mapping[str, tuple[Metric, str, _Reader]] = {
    **{metric: (metric, "share", percentage) for metric in METRICS},
    **{f"{metric}-floor": (metric, "floor", _FLOORS[metric]) for metric in METRICS},
}


@dataclass(frozen=True)
class _Setting:
    problem: str | None
    backend: str | None  # a name, a family or a mode
    metric: Metric
    field: str
    value: float

    @property
    def precedence(self) -> tuple[bool, bool, bool]:
        return self.problem is not None, self.backend is not None, self.backend in BACKENDS

    def covers(self, cell: Cell) -> bool:
        backends = (None, "all", cell.identity.backend, cell.family, cell.mode)
        return self.problem in (None, cell.identity.problem) and self.backend in backends


def load_policy(folder: Path, problems: Collection[str], time_threshold: str | None) -> Policy:
    """The most specific setting wins, and `--threshold` beats them all."""
    settings: list[_Setting] = []
    if path := project_file(folder):
        table = project_settings(path)
        try:
            settings += _settings(table, "tool.gradmark", None, None)
            _check_problems({each.problem for each in settings}, problems, path.parent)
        except (ValueError, OSError) as error:
            cause = diagnostic_of(error)
            raise UsageError(Diagnostic("bad-thresholds", file=str(path), cause=cause)) from None
    settings.sort(key=lambda each: each.precedence)
    if time_threshold is not None:
        share = percentage("--threshold", time_threshold)
        settings.append(_Setting(None, None, "time", "share", share))

    def policy(cell: Cell) -> Thresholds:
        thresholds = dict(DEFAULTS)
        for each in settings:
            if each.covers(cell):
                thresholds[each.metric] = replace(
                    thresholds[each.metric], **{each.field: each.value}
                )
        return thresholds

    return policy


def _settings(
    table: object, where: str, problem: str | None, backend: str | None
) -> Iterator[_Setting]:
    other_keys = _other_keys(problem, backend)
    for key, value in _table(table, where).items():
        inside = f"{where}.{key}"
        if key in _KEYS:
            metric, field, read = _KEYS[key]
            yield _Setting(problem, backend, metric, field, read(inside, str(value)))
        elif key not in other_keys:
            raise unknown(f"key in [{where}],", key, [*_KEYS, *other_keys])
        elif key == "problems":
            for name, inner in _table(value, inside).items():
                yield from _settings(inner, f"{inside}.{name}", name, None)
        elif key == "backends":
            for name, inner in _table(value, inside).items():
                selected_backends([name])  # refuses a name that is unknown
                yield from _settings(inner, f"{inside}.{name}", problem, name)


def _other_keys(problem: str | None, backend: str | None) -> list[str]:
    """Those that a table may have besides its thresholds."""
    if backend:
        return []
    if problem:
        return ["backends"]
    return ["problems", "backends", FILES_KEY]


def _table(value: object, where: str) -> dict[str, object]:
    if not isinstance(value, dict):
        raise UsageError(f'{where} must be a table, such as [{where}] with time = "5%" under it')
    return value


def _check_problems(named: set[str | None], known: Collection[str], project: Path) -> None:
    """A name may belong to a file that this gate does not load, so the project is searched."""
    missing = {name for name in named if name and name not in (*known, *BUILT_IN)}
    for file in _python_files(project):
        if not missing:
            return
        text = file.read_text(errors="replace")
        if "gradmark" in text:
            missing = {name for name in missing if not re.search(rf"\b{re.escape(name)}\b", text)}
    if missing:
        raise unknown("problem in [tool.gradmark.problems],", min(missing), [*known, *BUILT_IN])


def _python_files(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if path.is_file() and path.suffix == ".py":
            yield path
        elif path.is_dir() and not _is_foreign(path):
            yield from _python_files(path)


def _is_foreign(folder: Path) -> bool:
    return folder.is_symlink() or folder.name.startswith(".") or (folder / "pyvenv.cfg").exists()
