"""Reaching a Dask scheduler."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gradmark.diagnostics import Diagnostic
from gradmark.errors import UsageError
from gradmark.results.record.redaction import without_passwords

CONNECT_S = 5


@contextmanager
def connected(scheduler: Any) -> Iterator[Any]:
    """A client, from an address or a client. The user's own is left open, and None stays None."""
    if scheduler is None:
        yield None
        return
    try:
        import distributed
    except ImportError:
        raise UsageError(
            "a scheduler needs Dask: pip install distributed, or the extra gradmark[dask]"
        ) from None
    if isinstance(scheduler, distributed.Client):
        yield scheduler
        return
    if not (isinstance(scheduler, str) and scheduler.strip()):
        raise UsageError(f"{scheduler!r} is no scheduler: give a Dask client, or tcp://HOST:8786")
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # we say what goes wrong, once
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # versions are compared worker by worker
            client = _new_client(scheduler)
    except (OSError, ValueError, TypeError, OverflowError) as error:
        address = without_passwords(scheduler)
        # Dask's message quotes parts of the address, which may be parts of a password.
        why = str(error) if address == scheduler else type(error).__name__
        raise UsageError(Diagnostic("scheduler-unreachable", address=address, why=why)) from None
    with client:
        yield client


def _new_client(address: str) -> Any:
    """One that fails to connect is closed at once.

    Left to the garbage collector, it may be closed while the next one starts, which then hangs.
    """
    from distributed import Client

    client = Client.__new__(Client)
    try:
        client.__init__(address, timeout=CONNECT_S, set_as_default=False)
    except BaseException:
        client.__del__()  # which closes as much as was opened
        raise
    return client
