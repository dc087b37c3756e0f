"""A cell's distance from the machine's limit, for a problem that states its least work."""

from contextlib import closing

from gradmark.backends.catalogue import BACKENDS, PROBES
from gradmark.errors import CellError
from gradmark.measuring.cores import pin
from gradmark.measuring.entrant import START_S, Entrant
from gradmark.measuring.track import Track


class Rooflines:
    """One race's. Each is measured once, beside the race and on its core."""

    def __init__(self, track: Track) -> None:
        self._track = track
        self._rates: dict[tuple[str, str, float], dict[str, float] | None] = {}

    def of(self, entrant: Entrant) -> dict[str, float] | None:
        """Threads are taken to scale perfectly, each with its share of the bytes."""
        if not (cost := entrant.reference.cost):
            return None
        it = entrant.cell.identity
        threads = it.threads if it.device == "cpu" else 1
        key = it.device, it.dtype, cost["bytes"] / threads
        if key not in self._rates:
            self._rates[key] = self._measure(entrant, *key)
        rates = self._rates[key]
        return rates and cost | {name: threads * rate for name, rate in rates.items()}

    def _measure(
        self, entrant: Entrant, device: str, dtype: str, size: float
    ) -> dict[str, float] | None:
        for name in PROBES[device]:
            try:
                worker = self._track.start_worker(
                    entrant.site, BACKENDS[name], capped=False, device=device
                )
                with closing(worker):
                    pin(worker.pid, self._track.cores.claimed[:1])
                    worker.ask("start", START_S, backend=name, dtype=dtype, device=device)
                    rates: dict[str, float] = worker.ask("rates", START_S, working_bytes=size)
                    return rates
            except CellError:
                continue
        return None
