"""The machine's limits, for the cells of a problem that states its least work."""

from contextlib import suppress

from gradmark.backends.catalogue import BACKENDS, ROOFLINE_BACKENDS
from gradmark.backends.settings import Settings
from gradmark.errors import CellError
from gradmark.measuring.cell_handle import CellHandle
from gradmark.measuring.race import Race
from gradmark.problems.dtypes import FULL
from gradmark.processes.launcher import WorkerSpec
from gradmark.worker.messages import MeasureRates, StartFramework


def measure_rooflines(race: Race) -> dict[CellHandle, dict[str, float]]:
    """Threads are taken to scale perfectly, each with its share of the bytes."""
    rooflines, rates = {}, {}
    for handle in race.running:
        if handle.precision in FULL and (cost := race.reference(handle).facts.cost):
            threads = handle.identity.threads if handle.identity.device == "cpu" else 1
            if (size := cost["bytes"] / threads) not in rates:
                rates[size] = _rates(handle, size)
            if rates[size]:
                rooflines[handle] = cost | {name: threads * r for name, r in rates[size].items()}
    return rooflines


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
