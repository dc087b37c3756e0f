"""Lets the user's file import a family that has its own environment, in every other worker too.

All of a race's workers load the same file, and that may begin with `import casadi`.
"""

import json
import os
import sys
import traceback
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

from gradmark.protocol import OVERLAID_MODULES
from gradmark.source_lines import is_users


class OverlaidImports:
    """The last of the finders. An overlay joins the end of the path, so it replaces nothing."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        folders = overlaid_modules().get(name)
        # A library that merely looks whether TensorFlow is there must run as it does for the user.
        if not folders or not is_users(_importing_file()):
            return None
        sys.path += folders
        return PathFinder.find_spec(name, folders)


def overlaid_modules() -> dict[str, list[str]]:
    """The folders of each."""
    return dict(json.loads(os.environ.get(OVERLAID_MODULES, "{}")))


def _importing_file() -> str:
    for frame, _ in traceback.walk_stack(sys._getframe()):
        module = str(frame.f_globals.get("__name__"))
        if module != __name__ and module.partition(".")[0] != "importlib":
            return frame.f_code.co_filename
    return ""
