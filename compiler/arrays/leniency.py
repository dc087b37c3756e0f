"""Whether a front end is reading a function to understand it, and not to compile it.

It then leaves out the choices that only make a kernel quick, since they hide what depends on what.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_is_on = ContextVar[bool]("is_lenient", default=False)


@contextmanager
def lenient() -> Iterator[None]:
    token = _is_on.set(True)
    try:
        yield
    finally:
        _is_on.reset(token)


def is_on() -> bool:
    return _is_on.get()
