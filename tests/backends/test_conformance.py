import subprocess
import sys

import pytest
from support import REPOSITORY, in_a_fresh_process

from gradmark.backends.adapter import load_adapter
from gradmark.backends.catalogue import BACKENDS
from gradmark.backends.conformance import suite
from gradmark.backends.conformance.cases import CASES, Case
from gradmark.backends.settings import Settings
from gradmark.backends.xp import names

KNOWN_LIMITS = {
    "autograd-reverse": {"einsum", "linalg.qr"},
    "autograd-forward": {f"linalg.{name}" for name in "pinv eigh eigvalsh qr svd svdvals".split()}
    | {"custom_vjp"},
    "jax-forward": {"custom_vjp"},
    "torch-forward": {"custom_vjp"},
    "numpy-rule": {"grad"},
}
# These compile every case, and take a minute or more over them all.
SLOW = {"torch-compile", "jax-eager", "jax-forward", "jax-reverse"}
WITH_XP = [
    name
    for name, it in BACKENDS.items()
    if it.family.has_xp and not it.operators and not it.family.packages
]


def shortfalls(backend, dtype):
    import jax  # on every backend, as in a file that has variants for several frameworks

    jax.config.update("jax_disable_most_optimizations", True)  # XLA is not what is tested
    adapter = load_adapter(Settings(BACKENDS[backend], dtype))
    results = suite.run(adapter, CASES)
    found = [(it.case.subject, it.status, it.reason) for it in results if it.status != "ok"]
    return found, adapter.parts.report.remarks()


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    "backend", [pytest.param(it, marks=pytest.mark.slow) if it in SLOW else it for it in WITH_XP]
)
def test_every_function_matches_numpy_in_value_and_derivative(backend, dtype):
    found, remarks = in_a_fresh_process(shortfalls, backend, dtype)
    assert remarks == []
    assert [each for each in found if each[1] == "failed"] == []
    assert {each[0] for each in found} == KNOWN_LIMITS.get(backend, set())


def test_the_manuals_table_is_the_suites_own():
    backends = ["autograd-reverse", "autograd-forward"]
    command = [sys.executable, "-m", "gradmark.backends.conformance", *backends]
    manual = marks((REPOSITORY / "docs/backends.md").read_text(), backends)
    assert manual == marks(subprocess.check_output(command, text=True), backends)
    assert manual.keys() == set(names.FUNCTIONS)


def marks(markdown, backends):
    table = markdown[markdown.index("| kind | functions") :].partition("\n\n")[0]
    headings, _, *rows = (line.strip("| ").split(" | ") for line in table.splitlines())
    return {
        function: [row[headings.index(backend)] for backend in backends]
        for row in rows
        for function in row[1].strip("`").split()
    }


def test_every_function_has_a_case():
    assert {case.subject for case in CASES} == {*names.FUNCTIONS, None}


def test_the_suite_sees_a_wrong_value_and_a_wrong_derivative():
    from autograd.tracer import getval

    adapter = load_adapter(Settings(BACKENDS["autograd-reverse"]))
    adapter.xp.sin = adapter.xp.cos
    adapter.xp.square = lambda x: x * getval(x)
    value, derivative = suite.run(adapter, [Case("xp.sin(a)"), Case("xp.square(a)")])
    assert (value.status, derivative.status) == ("failed", "failed")
    assert "value" in value.reason
    assert "derivative" in derivative.reason


def test_an_unknown_name_gets_the_nearest():
    with pytest.raises(AttributeError, match="did you mean logsumexp"):
        load_adapter(Settings(BACKENDS["numpy-rule"])).xp.logsumex  # noqa: B018
