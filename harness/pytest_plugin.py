"""Cells as pytest-benchmark's benchmarks. Until a test asks for one, this imports only pytest."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from gradmark.results.record.cell import Cell

FIXTURE = "gradmark_benchmark"
_PLANNED = pytest.StashKey[dict[tuple[str, str], Any]]()


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", f"gradmark(problem, backend=..., ...): the cells that `{FIXTURE}` measures"
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    marker = metafunc.definition.get_closest_marker("gradmark")
    if marker is None or FIXTURE not in metafunc.fixturenames:
        return
    from gradmark import runs
    from gradmark.errors import UsageError
    from gradmark.plan import api_arguments
    from gradmark.reports.text.changes import names

    try:
        with api_arguments.speaking_as("python"):
            problem, options = _as_for_run(*marker.args, **marker.kwargs)
            selection, objects = api_arguments.select(problem, options, "python")
            request = runs.RunRequest(replace(selection, keeps_cells=True), objects=objects)
            cells = [cell for cell in runs.planned_cells(request) if not cell.refusal]
    except UsageError as error:
        pytest.fail(f"gradmark: {error}", pytrace=False)
    ids = [name.replace(" ", "-") for name in names([cell.identity for cell in cells])]
    # Plain names are the parameters, since pytest-benchmark saves those.
    key = metafunc.definition.nodeid
    planned = metafunc.config.stash.setdefault(_PLANNED, {})
    planned |= {(key, name): (request, cell) for name, cell in zip(ids, cells, strict=True)}
    metafunc.parametrize(FIXTURE, [(key, name) for name in ids], ids=ids, indirect=True)


def _as_for_run(problem: Any, backend: Any = "all", **options: Any) -> tuple[Any, dict[str, Any]]:
    return problem, {"backend": backend, **options}


@pytest.fixture
def gradmark_benchmark(request: pytest.FixtureRequest, benchmark: Any) -> "Callable[[], Cell]":
    """Call it to check and time this test's cell, in a worker, as `bench run` would."""
    if not hasattr(request, "param"):
        pytest.fail("mark this test with @pytest.mark.gradmark(problem)", pytrace=False)

    def measure() -> "Cell":
        from gradmark import runs
        from gradmark.results import exports
        from gradmark.results.record.cell import MEASURED, SKIPPED

        asked, planned = request.config.stash[_PLANNED][request.param]
        cell = runs.measure_alone(
            replace(asked, kind="check") if benchmark.disabled else asked, planned
        )
        if cell.status not in (*MEASURED, *SKIPPED):
            pytest.fail(f"{cell.status}: {cell.reason}", pytrace=False)
        if cell.is_unchecked and asked.selection.check:
            pytest.fail("; ".join(cell.notes), pytrace=False)
        if cell.status != "ok":
            pytest.skip(f"{cell.status}: {cell.reason}")
        benchmark.group = benchmark.group or cell.identity.problem
        benchmark.extra_info.update(exports.extra_info(cell))
        # pytest-benchmark opens its record on a call of nothing; the worker's samples replace it.
        benchmark.pedantic(lambda: None, rounds=1)
        if benchmark.stats is not None:
            benchmark.stats.stats.data[:] = exports.fair_samples(cell)
        return cell

    return measure
