"""The files that a user names for a problem: by a parameter, or by `files` in pyproject.toml.

Of the files that git does not track, only these go to a gate's base or to a cluster.
"""

import ast
import glob
import os
import re
import tomllib
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from gradmark.errors import UsageError
from gradmark.problems.description import Description
from gradmark.user_files.paths import exists, located, real

FILES_KEY = "files"
_WORD = re.compile(r"[\w-]+")  # a choice such as "wandb" may happen to be a folder's name


def project_file(folder: Path) -> Path | None:
    files = (each / "pyproject.toml" for each in (folder, *folder.parents))
    return next((file for file in files if file.is_file()), None)


def project_settings(file: Path) -> dict[str, Any]:
    """Its `[tool.gradmark]`."""
    try:
        tools = tomllib.loads(file.read_text(encoding="utf-8-sig")).get("tool", {})
    except (ValueError, OSError) as error:
        raise UsageError(f"{file}: {error}") from None
    table = tools.get("gradmark", {})
    if not isinstance(table, dict):
        raise UsageError(f"{file}: tool.gradmark must be a table, such as [tool.gradmark]")
    return table


def configured_paths(folder: Path) -> list[Path]:
    """The files and folders that `files` names. An entry need not exist in every checkout."""
    file = project_file(folder)
    if file is None:
        return []
    entries = project_settings(file).get(FILES_KEY, [])
    if not (isinstance(entries, list) and all(isinstance(it, str) and it for it in entries)):
        raise UsageError(
            f'{file}: tool.gradmark.{FILES_KEY} must be a list of paths, such as ["data/x.npy"]'
        )
    paths = []
    for entry in entries:
        if os.path.lexists(located(file.parent, entry)):  # its name may hold a [ or a *
            matches = [entry]
        else:
            matches = glob.glob(entry, root_dir=file.parent, recursive=True)  # noqa: PTH207 - it may be absolute
        paths += [located(file.parent, each) for each in sorted(matches)]
    return [path for path in paths if "__pycache__" not in path.parts]


def parameter_texts(problem: Description, params: Mapping[str, Any]) -> Iterator[str]:
    """Those that may be paths. A `Path` or a tuple has travelled as its repr."""
    for name, value in params.items():
        parameter = problem.parameters.get(name)
        is_a_choice = parameter and value in (parameter.allowed or ())
        if isinstance(value, str) and not (is_a_choice and _WORD.fullmatch(value)):
            yield value
            if parameter and parameter.type != "str":
                yield from _strings_in(value)


def _strings_in(expression: str) -> list[str]:
    try:
        nodes = ast.walk(ast.parse(expression, mode="eval"))
    except (SyntaxError, ValueError):
        return []
    return [it.value for it in nodes if isinstance(it, ast.Constant) and isinstance(it.value, str)]


def paths_named(texts: Iterable[str], folders: Collection[Path]) -> list[Path]:
    """Those that exist, from any of the folders. A text such as "." does not name the project."""
    paths = dict.fromkeys(located(folder, text) for text in texts for folder in folders)
    return [
        path
        for path in paths
        if exists(path) and not any(real(folder).is_relative_to(real(path)) for folder in folders)
    ]
