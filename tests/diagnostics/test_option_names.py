"""Messages name only options that exist, and only the wording knows how a flag is spelled."""

import ast
import inspect
import re
import string

import pytest
import typer
from support import REPOSITORY

import gradmark
from gradmark.cli.app import app
from gradmark.diagnostics.surfaces import BySurface, spelled
from gradmark.diagnostics.wording import TEMPLATES, comparisons, gate
from gradmark.plan.api_arguments import KEYWORDS, select
from gradmark.plan.options import CELL_OPTIONS
from gradmark.source_lines import BESIDE_THE_HARNESS

COMMANDS = typer.main.get_command(app).commands
CALLS = {"python": [gradmark.run, gradmark.advise], "call": [gradmark.measure, gradmark.advise]}
NEVER_FROM_PYTHON = {*gate.TEMPLATES, *comparisons.TEMPLATES}
MAY_NAME_FLAGS = (
    "diagnostics/",
    "harness/plan/selection.py",  # the help
    # What only a command reaches
    "harness/cli/",
    "harness/gate/",
    "harness/bisection/",
    "harness/installing/",
    "harness/deriving.py",
    "backends/fused/entry_points.py",
    "backends/fused/wrappers.py",
    "reports/text/bisection.py",
    # What reads or writes a whole command line
    "backends/environments/installed.py",
    "reports/html/page.py",
    "reports/text/remedies.py",
    "results/record/redaction.py",
    "results/record/run.py",
    "results/record/migration.py",  # the words in old records
)


def flags_of(*commands):
    return {flag for name in commands for each in COMMANDS[name].params for flag in each.opts}


def flag_of(setting):
    return spelled(setting, "command").split()[0]


def settings_on(surface):
    """Each code, with what follows `option:` in its words. A name that is a field is left out."""
    for code, template in TEMPLATES.items():
        text = template.on(surface) if isinstance(template, BySurface) else template
        for setting in settings_in(text):
            if not setting.startswith("{"):
                yield code, setting


def settings_in(text):
    for _, name, spec, _ in string.Formatter().parse(text):
        if name == "option":
            yield spec
        elif spec:
            yield from settings_in(spec)


def test_each_option_is_a_flag_of_some_command():
    flags = [(code, flag_of(setting)) for code, setting in settings_on("command")]
    assert len(flags) > 20
    assert [(code, flag) for code, flag in flags if flag not in flags_of(*COMMANDS)] == []


@pytest.mark.parametrize("surface", CALLS)
def test_each_option_is_a_keyword_of_some_call(surface):
    known = {*KEYWORDS, *(name for f in CALLS[surface] for name in inspect.signature(f).parameters)}
    of_other_commands = flags_of(*COMMANDS) - flags_of("run", "advise")
    for code, setting in settings_on(surface):
        if code not in NEVER_FROM_PYTHON and flag_of(setting) not in of_other_commands:
            assert spelled(setting, surface).partition("=")[0] in known, code


def test_each_value_that_is_advised_is_accepted():
    for code, setting in settings_on("python"):
        path, _, value = setting.partition("=")
        keyword, _, key = path.partition(".")
        if keyword == "options" and key and "{" not in key:
            assert key in CELL_OPTIONS, code
        if keyword in KEYWORDS and value and not re.search(r"{|\.\.\.|=[A-Z]+$", setting):
            select("gemm", {keyword: {key: value} if key else value}, "python")


def strings_in(path):
    """Without the docstrings, which are for those who read the code."""
    nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
        if is_text and node not in docstrings:
            yield node


def test_no_string_that_python_can_reach_names_a_flag():
    ours = flags_of(*COMMANDS) - {"--format"}  # git has that one too
    flags = "|".join(flag for flag in ours if flag.startswith("--"))
    flag = re.compile(rf"(?<![\w-])({flags})(?![\w-])")
    found = []
    for folder in ("harness", *BESIDE_THE_HARNESS):
        for path in (REPOSITORY / folder).rglob("*.py"):
            name = path.relative_to(REPOSITORY).as_posix()
            if not name.startswith(MAY_NAME_FLAGS) and flag.search(path.read_text("utf-8")):
                found += [f"{name}:{it.lineno}" for it in strings_in(path) if flag.search(it.value)]
    assert found == []
