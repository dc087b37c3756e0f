"""The words for every code: a table for each topic, in the form that `templates.py` describes."""

from collections import ChainMap
from collections.abc import Mapping
from typing import Any

from gradmark.diagnostics.surfaces import Surface
from gradmark.diagnostics.templates import filled
from gradmark.diagnostics.wording import (
    advice,
    backends,
    checking,
    comparisons,
    findings,
    frameworks,
    gate,
    installing,
    measuring,
    options,
    planning,
    problems,
    processes,
    sparsity,
    wrong_results,
)

TEMPLATES = ChainMap(
    advice.TEMPLATES,
    backends.TEMPLATES,
    checking.TEMPLATES,
    comparisons.TEMPLATES,
    findings.TEMPLATES,
    frameworks.TEMPLATES,
    gate.TEMPLATES,
    installing.TEMPLATES,
    measuring.TEMPLATES,
    options.TEMPLATES,
    planning.TEMPLATES,
    problems.TEMPLATES,
    processes.TEMPLATES,
    sparsity.TEMPLATES,
    wrong_results.TEMPLATES,
)


def words(code: str, fields: Mapping[str, Any], at: str, surface: Surface) -> str:
    return filled(TEMPLATES[code], fields, surface, at)
