"""Every case of the conformance suite, on every peer."""

import pytest

import gradmark
from gradmark.backends.catalogue import BACKENDS


def failures(backend, dtype):
    results = gradmark.check_backend(backend, dtype)
    return [f"{it.case.subject}: {it.reason}" for it in results if it.status == "failed"]


@pytest.mark.peers
@pytest.mark.parametrize(
    ("backend", "dtype"),
    [
        (name, dtype)
        for name, backend in BACKENDS.items()
        if backend.family.packages
        for dtype in ("float64", "float32")
        if dtype in backend.family.dtypes
    ],
)
def test_no_case_fails(peer, backend, dtype):
    assert peer(BACKENDS[backend].family.name).call(failures, backend, dtype) == []
