"""Every diagnostic in the source has its words, and they suit each surface."""

import ast
import json
import pickle
import re
import string
from collections import Counter
from functools import cache

import pytest
from support import REPOSITORY

from gradmark.diagnostics import Diagnostic, Line, diagnostic_of, quoted
from gradmark.diagnostics.surfaces import BySurface, spelled
from gradmark.diagnostics.templates import filled
from gradmark.diagnostics.wording import TEMPLATES
from gradmark.source_lines import BESIDE_THE_HARNESS

RESERVED = {"at", "code", "line", "option", "source"}


@cache
def source_nodes():
    folders = [REPOSITORY / name for name in ("harness", *BESIDE_THE_HARNESS)]
    return [
        (f"{path.relative_to(REPOSITORY)}:{node.lineno}", node)
        for folder in folders
        for path in folder.rglob("*.py")
        if path.parent.name != "wording" and "Diagnostic" in (text := path.read_text("utf-8"))
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Call | ast.Constant)
    ]


def diagnostics_made():
    """Where each is made, its code, and the names of its fields."""
    for where, node in source_nodes():
        is_call = isinstance(node, ast.Call) and getattr(node.func, "id", "") == "Diagnostic"
        if is_call and isinstance(node.args[0], ast.Constant):
            yield where, node.args[0].value, {keyword.arg for keyword in node.keywords}


def text_on(code, surface):
    template = TEMPLATES[code]
    return template.on(surface) if isinstance(template, BySurface) else template


def fields_in(text):
    for _, name, spec, _ in string.Formatter().parse(text):
        if name:
            yield name
            yield from fields_in(spec)


def test_each_diagnostic_has_the_fields_that_its_words_need():
    for where, code, given in diagnostics_made():
        assert code in TEMPLATES, where
        assert not given & RESERVED, where
        for surface in ("command", "python", "call"):
            needed = set(fields_in(text_on(code, surface))) - {"at", "option"}
            assert needed <= given or None in given, where


def test_each_code_is_worded_once_and_is_used():
    counts = Counter(code for table in TEMPLATES.maps for code in table)
    assert [code for code, count in counts.items() if count > 1] == []
    constants = {node.value for _, node in source_nodes() if isinstance(node, ast.Constant)}
    assert set(TEMPLATES) - constants == set()


@pytest.mark.parametrize(
    ("surface", "foreign"),
    [("python", r"(?<![\w-])--[a-z]"), ("call", r"(?<![\w-])--[a-z]|@[\w{]|\bxp\.")],
)
def test_no_words_use_another_surfaces_terms(surface, foreign):
    assert [code for code in TEMPLATES if re.search(foreign, text_on(code, surface))] == []


@pytest.mark.parametrize(
    ("setting", "flag", "keyword"),
    [
        ("max_memory", "--max-memory", "max_memory=..."),
        ("check=false", "--no-check", "check=False"),
        ("quick=true", "--quick", "quick=True"),
        ("op=vjp", "--op vjp", 'op="vjp"'),
        ("tolerance=1e-4", "--tolerance 1e-4", "tolerance=1e-4"),
        ("params.n=3", "--param n=3", 'params={"n": 3}'),
        ("options.sparse", "--option sparse", 'options={"sparse": ...}'),
        ("options.patches=true", "--option patches=true", 'options={"patches": True}'),
    ],
)
def test_an_option_is_spelled_as_its_surface_takes_it(setting, flag, keyword):
    assert (spelled(setting, "command"), spelled(setting, "call")) == (flag, keyword)


@pytest.mark.parametrize(
    ("template", "value", "expected"),
    [
        ("{it:bytes}", 2048, "2.00 KiB"),
        ("{it:or}", ("a", "b", "c"), "a, b or c"),
        ("{it:join; }", ("a", "b"), "a; b"),
        ("late{it:, during %s}", "the check", "late, during the check"),
        ("late{it:, during %s}", None, "late"),
        ("use {option:params.n={it}}", 4, "use --param n=4"),
        ("{it}", "{option:timeout} %s {0.real}", "{option:timeout} %s {0.real}"),
    ],
)
def test_a_template_is_filled_once(template, value, expected):
    assert filled(template, {"it": value}, "command") == expected


def test_a_diagnostic_survives_json_and_an_exception():
    inner = quoted("bad", Line("loss.py:3", "y = f(x)"))
    outer = Diagnostic("outer", causes=[inner], count=2, nothing=None)
    stored = json.loads(json.dumps(outer.to_json()))
    assert stored == {
        "code": "outer",
        "line": "loss.py:3",
        "causes": [{"code": "quoted", "line": "loss.py:3", "source": "y = f(x)", "text": "bad"}],
        "count": 2,
        "nothing": None,
    }
    assert Diagnostic.from_json(stored) == outer
    error = pickle.loads(pickle.dumps(ValueError(inner)))
    assert (diagnostic_of(error), str(error)) == (inner, "bad (at loss.py:3: y = f(x))")
