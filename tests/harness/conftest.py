"""A gate or a bisection takes its measurer from the fixture that its test names."""

from contextlib import contextmanager

import pytest
from measurers import MadeUp, OneProcess

from gradmark.gate import measurer
from gradmark.measuring import Setup


def _supply(patch, setup, make):
    @contextmanager
    def opened(selection, config):
        with Setup(config, setup.launcher).open_pool(selection) as pool:
            yield make(pool, config)

    patch.setattr(measurer, "opened", opened)


@pytest.fixture
def made_up(monkeypatch, setup, clock):
    """The entries and the config of each race that is asked for."""
    races = []
    _supply(monkeypatch, setup, lambda pool, config: MadeUp(pool, config, clock, races))
    return races


@pytest.fixture
def one_process(monkeypatch, setup):
    _supply(monkeypatch, setup, OneProcess)
