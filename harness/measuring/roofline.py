"""The machine's limits, for the cells of a problem that states its least work."""

from collections.abc import Mapping
from contextlib import suppress

from gradmark.backends.catalogue import BACKENDS, ROOFLINE_BACKENDS
from gradmark.backends.settings import Settings
from gradmark.errors import CellError
from gradmark.measuring import phases
from gradmark.measuring.cell_handle import CellHandle
from gradmark.measuring.phase_results import Roofline
from gradmark.measuring.race import Race
from gradmark.problems.dtypes import FULL
from gradmark.processes.launcher import WorkerSpec
from gradmark.worker.messages import MeasureRates, StartFramework
from gradmark.worker.replies import FirstCall


def measure_rooflines(race: Race, firsts: Mapping[CellHandle, FirstCall]) -> None:
    """Threads are taken to scale perfectly, each with its share of the bytes."""
    rates_by_size: dict[float, dict[str, float]] = {}

    def roofline(handle: CellHandle) -> Roofline:
        cost = race.reference(handle).facts.cost
        if not cost or firsts[handle].precision not in FULL:
            return Roofline(None)
        threads = handle.identity.threads if handle.identity.device == "cpu" else 1
        size = cost["bytes"] / threads
        if size not in rates_by_size:
            race.progress.report(phases.ROOFLINE, 0.0)
            rates_by_size[size] = _rates(handle, size)
        rates = {name: threads * rate for name, rate in rates_by_size[size].items()}
        return Roofline(cost | rates if rates else None)

    race.in_turn(roofline)


def _rates(handle: CellHandle, working_bytes: float) -> dict[str, float]:
    """On the race's own core. Empty if no backend can measure them."""
    it, pool, timeout_s = handle.identity, handle.pool, handle.config.start_s
    for backend in (BACKENDS[name] for name in ROOFLINE_BACKENDS[it.device]):
        spec = WorkerSpec(handle.environment, backend, device=it.device)
        with suppress(CellError), pool.helper_worker(spec, capped=False) as worker:
            worker.pin(pool.cores.claimed[:1])
            worker.ask(StartFramework(Settings(backend, it.dtype, device=it.device)), timeout_s)
            return worker.ask(MeasureRates(working_bytes), timeout_s)
    return {}
