"""The global random generators, which code draws from unasked, as dropout does."""

import pickle
import random
import sys

import numpy as np


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def plain_states() -> bytes:
    """Of Python's generator and NumPy's. It changes with every draw."""
    return pickle.dumps((random.getstate(), np.random.get_state()))
