"""A worker imports the user's modules anew, and says where that gives other code or settings."""

import importlib
import sys

import numpy as np
import pytest

import gradmark
from gradmark.worker.own_modules import fingerprints

LIBRARY = """
import argparse, functools, threading
import autograd.numpy as anp

SCALE = 1
SIZES = {"layers": [2, 3]}
ARGUMENTS = argparse.Namespace(width=4)
CACHE, LOCK, LOOP = {}, threading.Lock(), [1]
LOOP.append(LOOP)

@functools.cache
def helper():
    return 10

class Model:
    def forward(self):
        return 20

def loss(x):
    return SCALE * anp.sum(x)
"""


@pytest.fixture
def imported(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def anew(source=LIBRARY):
        (tmp_path / "own_library.py").write_text(source)
        sys.modules.pop("own_library", None)
        importlib.invalidate_caches()
        return importlib.import_module("own_library")

    yield anew
    del sys.modules["own_library"]


def differing(callers):
    return {name for name, own in fingerprints().items() if callers.get(name, own) != own}


def test_use_alone_makes_no_difference(imported):
    library = imported()
    library.CACHE["key"] = library.helper() + library.loss(np.ones(2))
    callers = fingerprints()
    imported("\n# The lines have moved.\n" + LIBRARY)
    assert differing(callers) == set()


def test_settings_and_edits_are_each_named(imported):
    library = imported()
    library.SCALE, library.SIZES["layers"][1], library.ARGUMENTS.width = 2, 30, 8
    callers = fingerprints()
    imported(LIBRARY.replace("return 10", "return 11").replace("return 20", "return 21"))
    names = ["SCALE", "SIZES", "ARGUMENTS", "helper", "Model"]
    assert differing(callers) == {f"own_library.{name}" for name in names}


def cell_of(function, **options):
    [cell] = gradmark.measure(function, np.ones(3), quick=True, progress=False, **options).cells
    return cell


def test_the_function_is_measured_as_the_caller_has_it(imported, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    library = imported()
    library.SCALE = 5
    (tmp_path / "own_library.py").write_text(LIBRARY.replace("SCALE * ", "7 + SCALE * "))
    cell = cell_of(library.loss)
    assert (cell.value, cell.check, cell.find("modules-differ")) == (15, "full", None)


def test_a_module_that_cannot_be_sent_whole_gets_a_note(imported, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    library = imported(LIBRARY.replace("SCALE * ", "(not LOCK.locked()) * SCALE * "))
    library.SCALE = 5
    assert cell_of(library.loss).find("modules-differ").fields["names"] == ("own_library.SCALE",)


def test_a_setting_from_the_environment_is_the_workers(imported, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    library = imported(LIBRARY + "import os\nSCALE = int(os.environ.get('SCALE', 1))")
    assert cell_of(library.loss, env={"SCALE": "4"}).value == 12
