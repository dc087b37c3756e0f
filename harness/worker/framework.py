"""A worker's framework, started and warmed up."""

import gc
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from gradmark.backends.adapter import Adapter, NoDeviceError, UnsupportedError, load_adapter
from gradmark.backends.settings import Settings
from gradmark.errors import CellError
from gradmark.worker.faults import explain

T = TypeVar("T")


class Framework:
    def __init__(self, settings: Settings) -> None:
        self.adapter = start_adapter(settings)
        self._compiled_at_start = self.adapter.compilations()

    @property
    def compilations(self) -> int:
        """Since the warm-up."""
        return self.adapter.compilations() - self._compiled_at_start

    def compile_seconds_of(self, step: Callable[[], T]) -> tuple[T, float]:
        """The step's result, and the time that it spent on compiling."""
        count, before = self.compilations, self.adapter.compile_seconds()
        started, result = time.perf_counter(), step()
        if self.compilations == count:
            return result, 0.0
        after = self.adapter.compile_seconds()
        return result, time.perf_counter() - started if after is None else after - (before or 0.0)


def start_adapter(settings: Settings) -> Adapter:
    family = settings.backend.family
    try:
        with collector_paused():
            adapter = load_adapter(settings)
            if not settings.reference:
                adapter.warm_up()
            freeze_heap()
    except NoDeviceError as error:
        raise CellError("unavailable", str(error)) from error
    except UnsupportedError as error:
        raise CellError("unsupported", str(error)) from error
    except ImportError as error:
        reason = f"{family.name} cannot be imported ({error}): {family.install}"
        raise CellError("unavailable", reason) from error
    except Exception as error:
        reason = f"{settings.backend.name} does not start: {explain(error)}"
        raise CellError("unavailable", reason) from error
    return adapter


@contextmanager
def collector_paused() -> Iterator[None]:
    """A framework's import makes little garbage, and looking for it takes a quarter of the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def freeze_heap() -> None:
    """A full collection of a framework's objects takes longer than most calls."""
    gc.collect()
    gc.freeze()
