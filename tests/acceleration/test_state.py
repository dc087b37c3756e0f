"""A snapshot fails when what a function read has changed, and only then. No framework is used."""

import cProfile
import gc
import sys
import textwrap
import threading
import types

import pytest

from gradmark.acceleration.state.watching import is_watching, snapshot_of, watch
from gradmark.compiler.errors import UnsupportedError

PRELUDE = """
import collections, contextvars, copy, dataclasses, functools, itertools, logging, math, operator
import os, random, sys, threading, time, types, warnings
import numpy as np

class Box:
    def __init__(self, **fields):
        self.__dict__.update(fields)
"""


class Notebook:
    """Code with no file. Its `f` takes no arguments, unless it also defines `args`."""

    def __init__(self, cell):
        self.names = {"__name__": "__main__"}
        self.run(PRELUDE)
        self.run(cell)

    def run(self, cell):
        exec(compile(textwrap.dedent(cell).strip(), "<cell>", "exec"), self.names)

    @property
    def args(self):
        return self.names.get("args", ())

    def call(self):
        return self.names["f"](*self.args)

    def snapshot(self):
        return snapshot_of(self.names["f"], self.args)


CLASS = """
class Model:
    scale = 2
    def __init__(self):
        self.beta, self.step, self.losses = 1.0, 0, []
    @property
    def doubled(self):
        return 2 * self.beta
    def __call__(self):
        return self.scale * self.doubled
model = Model()
def f(): return model()
"""
CLOSURE = """
def make():
    beta = 1.0
    def f(): return beta
    def change(to):
        nonlocal beta
        beta = to
    return f, change
f, change = make()
"""
CHANGES = {
    "global": ("b = 1.0\ndef f(): return b", "b = 2.0"),
    "type of a number": ("b = 1\ndef f(): return repr(b)", "b = True"),
    "sign of zero": ("b = [0.0]\ndef f(): return math.copysign(1, *b)", "b[0] = -0.0"),
    "cell": (CLOSURE, "change(3.0)"),
    "attribute": ("c = Box(b=1)\ndef f(): return c.b", "c.b = 2"),
    "through a local": ("c = Box(b=1)\ndef f():\n d = c\n return d.b", "c.b = 2"),
    "through a new object": ("c = Box(b=1)\ndef f(): return (lambda w: w.c.b)(Box(c=c))", "c.b=2"),
    "either of two": ("c, d = Box(b=1), Box(b=5)\ndef f(): return (c if d else d).b", "c.b = 2"),
    "item": ("c = {'b': 1}\ndef f(): return c['b']", "c['b'] = 2"),
    "missing item": ("c = {}\ndef f(): return c.get('b', 1)", "c['b'] = 2"),
    "membership": ("c = {}\ndef f(): return 'b' in c", "c['b'] = 2"),
    "membership of a list": ("c = [5, 6]\ndef f(): return 0 in c", "c[1] = 0"),
    "set": ("c = {1}\ndef f(): return 2 in c", "c.add(2)"),
    "order": ("c = {'a': 1, 'b': 1}\ndef f(): return [*c]", "c['a'] = c.pop('a')"),
    "last item": ("c = [1]\ndef f(): return c[-1]", "c.append(2)"),
    "length": ("c = [1]\ndef f(): return len(c)", "c.append(1)"),
    "property": (CLASS, "model.beta = 3.0"),
    "class attribute": (CLASS, "Model.scale = 3"),
    "hidden class attribute": (CLASS, "model.scale = 3"),
    "method": (CLASS, "Model.__call__ = lambda self: 7"),
    "subclass": (CLASS + "class Sub(Model): pass\nmodel = Sub()", "Sub.scale = 3"),
    "class of a new object": (CLASS + "def f(): return Model()()", "Model.scale = 3"),
    "default": ("def f(b=1): return b", "f.__defaults__ = (2,)"),
    "mutable default": ("d = [1]\ndef f(*, b=d): return b[0]", "d[0] = 2"),
    "function's attribute": ("def f(): return f.b\nf.b = 1", "f.b = 2"),
    "helper": ("def g(): return 1\ndef f(): return g()", "def g(): return 2"),
    "reloaded code": ("def f(): return 1", "f.__code__ = (lambda: 2).__code__"),
    "hidden builtin": ("def f(): return abs(-1)", "abs = float"),
    "array": ("w = np.ones(3)\ndef f(): return w.sum()", "w[1] = 5"),
    "array's shape": ("w = np.ones(3)\ndef f(): return w.shape[0]", "w = np.ones(4)"),
    "module": ("m = types.ModuleType('m'); m.b = 1\ndef f(): return m.b", "m.b = 2"),
    "argument": ("args = [Box(b=[1])]\ndef f(c): return c.b[0]", "args[0].b[0] = 2"),
    "other argument": ("args = [Box(b=1)]\ndef f(*c): return c[0].b", "args = [Box(b=2)]"),
    "named lookup": ("c = Box()\ndef f(): return getattr(c, 'b', 1)", "c.b = 2"),
    "computed lookup": ("c = Box(b0=1)\ndef f(i=0): return getattr(c, f'b{i}')", "c.b0 = 2"),
    "lookup in an item": ("c = [Box(b=1)]\ndef f(i=0, n='b'): return getattr(c[i], n)", "c[0].b=2"),
    "vars": ("c = Box(b=1)\ndef f(): return sum(vars(c).values())", "c.d = 2"),
    "attrgetter": ("c = Box(b=1)\ndef f(): return operator.attrgetter('b')(c)", "c.b = 2"),
    "copy": ("c = Box(b=1)\ndef f(): return [*copy.copy(c).__dict__.values()]", "c.b = 2"),
    "dataclass": (
        "c = dataclasses.make_dataclass('C', 'b', slots=True)(1)\n"
        "def f(): return dataclasses.astuple(c)",
        "c.b = 2",
    ),
    "dict with attributes": (
        "class C(dict): __getattr__ = dict.get\nc = C(b=1)\ndef f(): return c.b",
        "c['b'] = 2",
    ),
    "chain of dicts": ("c = collections.ChainMap({'b': 1})\ndef f(): return c['b']", "c['b'] = 2"),
    "partial": ("c = Box(b=1)\nf = functools.partial(lambda c: c.b, c)", "c.b = 2"),
    "bound method": ("c = {'b': 1}; get = c.get\ndef f(): return get('b')", "c['b'] = 2"),
    "singleton": ("g = functools.cache(lambda: Box(b=1))\ndef f(): return g().b", "g().b = 2"),
    "cleared cache": (
        "b = 1; g = functools.lru_cache(lambda: b); g()\ndef f(): return g()",
        "b = 2; g.cache_clear()",
    ),
    "registered closure": (
        CLOSURE + "g = functools.singledispatch(lambda x: 0)\n"
        "g.register(int, (lambda h: lambda x: h())(f))\ndef f(): return g(1)",
        "change(2.0)",
    ),
    "identity": ("a, b = Box(), Box()\ndef f(): return a is b", "b = a"),
    "context": ("v = contextvars.ContextVar('v')\ndef f(): return v.get(1)", "v.set(2)"),
    "thread's own": ("t = threading.local(); t.b = 1\ndef f(): return t.b", "t.b = 2"),
}


@pytest.mark.parametrize(("cell", "change"), CHANGES.values(), ids=CHANGES)
def test_a_change_in_what_was_read_is_seen(cell, change):
    notebook = Notebook(cell)
    snapshot, before = notebook.snapshot(), notebook.call()
    assert snapshot.holds(notebook.args)
    notebook.run(change)
    assert not snapshot.holds(notebook.args)
    assert notebook.call() != before


NO_CHANGES = {
    "loop counter": ("i = 0\ndef f(): return sum(i for i in range(3))", "i = 1"),
    "step": (CLASS, "model.step += 1; model.losses.append(0.5); model.note = 'x'"),
    "namesake": (
        "class C(Box):\n def loss(self): return np.ones(2).mean()\nc = C(mean=0); f = c.loss",
        "c.mean = 1",
    ),
    "other item": ("c = {'b': 1, 'step': 0}\ndef f(): return c['b']", "c['step'] = 1; c['x'] = 2"),
    "equal number": ("b = 0.5\ndef f(): return b", "b = 1 / len('ab')"),
    "nan": ("b = float('nan')\ndef f(): return b", "b = float('nan')"),
    "equal argument": ("args = [Box(b=1)]\ndef f(c): return c.b", "args = [Box(b=1, d=2)]"),
    "equal array": ("w = np.ones(3)\ndef f(): return w.sum()", "w = np.ones(3)"),
    "new lambda": ("g = lambda: lambda: 1\nargs = [g()]\ndef f(h): return h()", "args = [g()]"),
    "data set": (
        "c = Box(b=1, rows=[[0]] * 10**6, x=np.zeros(10**7), batches=iter([]))\n"
        "def f(): return c.b / len(c.rows) / c.x.shape[0]",
        "c.x[0] = 1; c.rows[0] = [1]",
    ),
    "unused generator": (
        "r = np.random.default_rng(0)\ndef f(noisy=False): return r.normal() if noisy else 0",
        "r.normal()",
    ),
    "cache": (
        "c = {}\ndef f():\n if 'k' not in c: c['k'] = [1]\n return c['k'][0]",
        "",
    ),
    "cached property": (
        "class C:\n b = functools.cached_property(lambda self: [1])\nc = C()\ndef f(): return c.b",
        "c.step = 1",
    ),
    "warning": ("def f():\n with warnings.catch_warnings(record=True): warnings.warn('x')", ""),
}


@pytest.mark.parametrize(("cell", "change"), NO_CHANGES.values(), ids=NO_CHANGES)
def test_what_was_not_read_or_is_equal_makes_no_difference(cell, change):
    notebook = Notebook(cell)
    snapshot = notebook.snapshot()
    notebook.run(change)
    assert snapshot.holds(notebook.args)


# In each, the fault is on line 3. The last text is true if no mark was left.
EFFECTS = {
    "counter": ("n = 0\ndef f():\n global n; n += 1", "changes n", "n == 0"),
    "log": ("log = [1]\ndef f():\n log.append(2)", "changes log", "log == [1]"),
    "attribute": ("c = Box()\ndef f():\n c.last = [1]", "changes c.last", "not vars(c)"),
    "mode": ("c = Box(on=False)\ndef f():\n c.on = True", "changes c.on", "not c.on"),
    "class": ("Box.n = 0\ndef f():\n Box.n += 1", "changes Box.n", "Box.n == 0"),
    "item": ("c = {'n': 0}\ndef f():\n c['n'] += 1", "changes c", "c == {'n': 0}"),
    "array": ("w = np.zeros(2)\ndef f():\n w[0] += 1", "changes w", "not w.any()"),
    "cell": (
        "def make(n=0):\n def f():\n  nonlocal n; n += 1\n return f\nf = make()",
        "changes n",
        "f.__closure__[0].cell_contents == 0",
    ),
    "generator": (
        "r = np.random.default_rng(0)\ndef f():\n r.normal()",
        "draws random",
        "r.normal() == np.random.default_rng(0).normal()",
    ),
    "numpy's generator": (
        "state = np.random.get_state()\ndef f():\n np.random.rand()",
        "draws random",
        "np.random.get_state()[2] == state[2]",
    ),
    "python's generator": (
        "state = random.getstate()\ndef f():\n random.gauss(0, 1)",
        "draws random",
        "random.getstate() == state",
    ),
    "fresh generator": ("pass\ndef f():\n np.random.default_rng().normal()", "random", "True"),
    "iterator": ("it = itertools.count()\ndef f():\n next(it)", "iterator", "True"),
    "opaque": ("b = bytearray(1)\ndef f():\n return b[0]", "bytearray", "True"),
    "large": ("w = np.zeros(10**7)\ndef f():\n return w[:5].sum()", "too large", "True"),
    "print": ("pass\ndef f():\n print(1)", "prints", "True"),
    "caught print": ("def f():\n try:\n  print(1)\n except Exception: pass", "prints", "True"),
    "write": ("pass\ndef f():\n sys.stderr.write('x')", "uses a file", "True"),
    "logging": ("log = logging.getLogger('x')\ndef f():\n log.debug('x')", "logs", "True"),
    "clock": ("pass\ndef f():\n return time.time()", "clock", "True"),
    "file": ("pass\ndef f():\n open(os.devnull).close()", "opens a file", "True"),
    "numpy's file": ("pass\ndef f():\n np.loadtxt(os.devnull)", "uses a file", "True"),
    "seed": (
        "np.random.seed(0)\ndef f():\n np.random.seed(0)",
        "seeds",
        "np.random.seed() is None",
    ),
    "thread": ("pass\ndef f():\n threading.Thread().start()", "hands work", "True"),
}


@pytest.mark.parametrize(("cell", "words", "is_unmarked"), EFFECTS.values(), ids=EFFECTS)
def test_an_effect_or_hidden_state_is_refused_at_its_line(cell, words, is_unmarked, capfd):
    notebook = Notebook(cell)
    with pytest.raises(UnsupportedError, match=words) as caught:
        notebook.snapshot()
    assert caught.value.frames == [("<cell>", 3)]
    assert eval(is_unmarked, notebook.names)
    assert capfd.readouterr() == ("", "")


def test_a_state_that_returns_holds_again():
    notebook = Notebook("c = Box(b=[0.5], on=True)\ndef f(): return c.on and sum(c.b)")
    snapshot, config = notebook.snapshot(), notebook.names["c"]
    config.b[0] = 0.25
    assert not snapshot.holds()
    config.b[0], config.on = 0.5, False
    assert not snapshot.holds()
    config.on = True
    assert snapshot.holds()


def test_a_snapshot_says_whether_a_memoised_function_may_be_called():
    assert Notebook("g = functools.cache(abs)\ndef f(): return g(1)").snapshot().has_memo
    assert not Notebook("g = functools.cache(abs)\ndef f(): return 1").snapshot().has_memo


def test_the_environment_is_watched_by_key(monkeypatch):
    snapshot = Notebook("def f(): return os.getenv('WATCHED_BETA')").snapshot()
    monkeypatch.setenv("UNWATCHED_BETA", "1")
    assert snapshot.holds()
    monkeypatch.setenv("WATCHED_BETA", "1")
    assert not snapshot.holds()


def test_a_module_that_the_function_imports_is_watched(monkeypatch):
    settings = types.ModuleType("users_settings")
    settings.beta = 1
    monkeypatch.setitem(sys.modules, "users_settings", settings)
    snapshot = Notebook("def f():\n from users_settings import beta\n return beta").snapshot()
    assert snapshot.holds()
    settings.beta = 2
    assert not snapshot.holds()


def test_an_installed_package_is_watched():
    notebook = Notebook("pass")
    notebook.names |= {"__name__": "losses", "__file__": "/lib/site-packages/losses.py"}
    notebook.run("BETA = [1]\ndef f(): return BETA[0]")
    snapshot = notebook.snapshot()
    assert snapshot.holds()
    notebook.run("BETA[0] = 2")
    assert not snapshot.holds()


def test_the_functions_own_error_passes_and_its_marks_are_undone():
    notebook = Notebook("log = []\ndef f():\n log.append(1)\n raise KeyError('own')")
    with pytest.raises(KeyError, match="own"):
        notebook.snapshot()
    assert notebook.names["log"] == []


def test_several_runs_are_undone_and_other_threads_are_not_watched():
    notebook, elsewhere = Notebook("log = []\ndef f(): log.append(1)"), []
    thread = threading.Thread(target=lambda: elsewhere.append(is_watching()))
    with watch(notebook.names["f"]) as watched:
        notebook.call()
        notebook.call()
        thread.start()
        thread.join()
        assert is_watching()
    watched.undo()
    assert notebook.names["log"] == []
    assert elsewhere == [False]
    assert not is_watching()


def test_a_profiler_and_a_debugger_go_on():
    notebook, traced = Notebook("b = 1\ndef f(): return b\ndef later(): pass"), []
    previous = sys.gettrace()
    with cProfile.Profile() as profiler:
        sys.settrace(lambda frame, *_: traced.append(frame.f_code.co_name))
        try:
            snapshot = notebook.snapshot()
            notebook.names["later"]()
        finally:
            sys.settrace(previous)
    assert {"f", "later"} <= {*traced}
    assert notebook.names["later"].__code__ in [entry.code for entry in profiler.getstats()]
    notebook.run("b = 2")
    assert not snapshot.holds()


def test_it_refuses_at_a_debuggers_prompt_where_no_hook_is_called():
    notebook, errors = Notebook("def f(): pass"), []

    def prompt(*_):
        try:
            notebook.snapshot()
        except UnsupportedError as error:
            errors.append(error)

    previous = sys.gettrace()
    sys.settrace(prompt)
    notebook.call()
    sys.settrace(previous)
    assert errors


def test_a_closure_that_only_the_collector_could_find_is_refused_once_it_is_frozen():
    notebook = Notebook(CLOSURE + "u = np.frompyfunc(f, 0, 1)\ndef f(): return u()")
    gc.freeze()
    with pytest.raises(UnsupportedError, match=r"gc\.freeze"):
        notebook.snapshot()
