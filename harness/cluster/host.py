"""What runs on a Dask worker. The measuring is done, as ever, by processes of its own."""

import asyncio
import hashlib
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gradmark import machine, planning
from gradmark.cluster.luggage import Luggage, located, mirrored
from gradmark.measuring.cores import sole_use
from gradmark.measuring.discovery import environment_of
from gradmark.measuring.race import Protocol, Race
from gradmark.measuring.references import References
from gradmark.measuring.site import Site
from gradmark.measuring.track import Track
from gradmark.results.record.cell import Cell
from gradmark.selection import Selection


@dataclass(frozen=True)
class Order:
    """What a host needs for all the races of one run."""

    selection: Selection
    protocol: Protocol
    luggage: Luggage
    parcels: Mapping[str, bytes]  # the problems that live in the client's process, by file name


@dataclass
class _Stay:
    order: Order
    root: Path
    site: Site
    tracks: list[Track] = field(default_factory=list)


_stays: dict[str, _Stay] = {}  # by a token for each run and worker


async def arrive(token: str, order: Order, dask_worker: Any) -> dict[str, Any]:
    """Unpack, and return this host's environment. Dask removes the folder if we never do."""
    return await asyncio.to_thread(_arrive, token, order, dask_worker.local_directory)


def _arrive(token: str, order: Order, scratch: str) -> dict[str, Any]:
    root, luggage = Path(tempfile.mkdtemp(prefix="gradmark-", dir=scratch)).resolve(), order.luggage
    luggage.unpack(root / "files")
    site = Site(
        folder=mirrored(root / "files", luggage.folder),
        env=order.selection.env,
        import_paths=[str(mirrored(root / "files", path)) for path in luggage.import_paths],
    )
    kept = replace(luggage, files=dict.fromkeys(luggage.files, b""))
    _stays[token] = _Stay(replace(order, luggage=kept), root, site)
    with Track(order.selection) as track:
        return environment_of(track, site)


def run_race(token: str, planned: planning.Race, paths: Mapping[str, str]) -> list[Cell]:
    """`paths` are the texts that name a file, each with its absolute path on the client."""
    stay = _stays[token]
    files = stay.root / "files"
    moved = {text: str(mirrored(files, path)) for text, path in paths.items()}
    lock = hashlib.sha256(machine.host_name().encode()).hexdigest()[:12]
    with sole_use(f"host-{lock}"), Track(stay.order.selection, stay.root) as track:
        stay.tracks[:] = [track]
        if token not in _stays:  # the run ended while this waited for its turn
            return []
        for name, parcel in stay.order.parcels.items():
            (track.scratch / name).write_bytes(parcel)
        entries = [(stay.site, _moved(cell, moved)) for cell in planned]
        with closing(References(track)) as references:
            cells = Race(track, references, entries, stay.order.protocol, _silence).finish()
    for cell, original in zip(cells, planned, strict=True):
        cell.identity = original.identity
        cell.reason = cell.reason and cell.reason.replace(str(files), "")
    return cells


def leave(token: str) -> None:
    if stay := _stays.pop(token, None):
        for track in stay.tracks:
            track.abandon()
        shutil.rmtree(stay.root, ignore_errors=True)


def named_paths(race: planning.Race, luggage: Luggage) -> dict[str, str]:
    """On the client: the texts of a race that name a packed file by more than a relative path."""
    texts = {v for cell in race for v in (cell.problem.source, *cell.identity.params.values())}
    rooted = (text for text in texts if isinstance(text, str) and text.startswith(("/", "~")))
    found = {text: str(located(Path(luggage.folder), text)) for text in rooted}
    return {text: path for text, path in found.items() if path in luggage.files}


def _moved(cell: planning.PlannedCell, moved: Mapping[Any, str]) -> planning.PlannedCell:
    params = {name: moved.get(value, value) for name, value in cell.identity.params.items()}
    problem = replace(cell.problem, source=moved.get(cell.problem.source, cell.problem.source))
    return replace(cell, problem=problem, identity=replace(cell.identity, params=params))


def _silence(share: float, doing: str) -> None:
    return
