"""Runs the cases through a backend's own operators."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from gradmark.backends.adapter import Adapter, load_adapter
from gradmark.backends.catalogue import BACKENDS
from gradmark.backends.conformance import expected
from gradmark.backends.conformance.cases import CASES, FLOATS, Case
from gradmark.backends.environments.installed import installation_of
from gradmark.backends.errors import UnsupportedError
from gradmark.backends.operators import make_operation
from gradmark.backends.operators.arguments import Signature
from gradmark.backends.settings import Settings
from gradmark.problems.definition import Implementation
from gradmark.problems.inputs.values import InputValues, NumpyArray
from gradmark.problems.types import Array, Namespace

MAX_COMPILED_CASES = 90  # compile time grows faster than their number
TOLERANCE = {"float64": 1e-6, "float32": 2e-4}  # the first is that of the differences


@dataclass(frozen=True)
class CaseResult:
    case: Case
    status: Literal["ok", "unsupported", "failed"]
    reason: str = ""


def check_backend(name: str, dtype: str = "float64") -> list[CaseResult]:
    """Run every `xp` function, value and derivative, on a backend, against NumPy and SciPy.

    Each result has a `case`, a `reason`, and a `status`: ok, unsupported or failed. It sets the
    framework up as a worker would, so give it a process of its own. A family that has an
    environment of its own is checked there, in a new process.
    """
    installation = installation_of(BACKENDS[name].family)
    if installation.lack:
        raise ImportError(installation.lack)
    if installation.overlay:
        return _checked_by(installation.python, name, dtype)
    os.environ.update({**BACKENDS[name].environment, **os.environ})
    return run(load_adapter(Settings(BACKENDS[name], dtype)))


def run(adapter: Adapter, cases: Sequence[Case] = CASES) -> list[CaseResult]:
    """A compiler gets many cases as one function, which is halved only if it fails."""
    most = MAX_COMPILED_CASES if adapter.settings.backend.compiled else 1
    if len(cases) > most:
        batches = (cases[start : start + most] for start in range(0, len(cases), most))
        return [result for batch in batches for result in run(adapter, batch)]
    try:
        return _run_together(adapter, cases)
    except Exception as error:  # noqa: BLE001 - it becomes the case's result
        if len(cases) > 1:
            half = len(cases) // 2
            return run(adapter, cases[:half]) + run(adapter, cases[half:])
        lacking = isinstance(error, UnsupportedError) or adapter.cannot(error)
        reason = f"{type(error).__name__}: {error}"
        return [CaseResult(cases[0], "unsupported" if lacking else "failed", reason)]


def _checked_by(python: str, name: str, dtype: str) -> list[CaseResult]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "results.json")
        subprocess.run([python, "-P", "-m", __name__, name, dtype, file], check=True)
        verdicts = json.loads(file.read_text())
    return [CaseResult(case, *verdict) for case, verdict in zip(CASES, verdicts, strict=True)]


def _run_together(adapter: Adapter, cases: Sequence[Case]) -> list[CaseResult]:
    dtype = adapter.settings.dtype
    inputs = {
        "given": [expected.inputs(case) for case in cases],
        "weights": [expected.weights(case) for case in cases],
    }
    point = InputValues(inputs, ("given",)).cast(dtype)
    functions = [case.function for case in cases]

    def values(xp: Namespace, given: list[dict[str, Array]]) -> list[Array]:
        return [function(xp, **each) for function, each in zip(functions, given, strict=True)]

    def loss(xp: Namespace, given: list[dict[str, Array]], weights: list[Array]) -> Array:
        pairs = zip(values(xp, given), weights, strict=True)
        return sum(xp.sum(value * weight) for value, weight in pairs)

    signature = Signature(adapter, Implementation("values", values, "variant"), point)
    arguments = signature.put(point)
    results = adapter.staged(signature.as_written())(arguments.variables, arguments.constants)
    faults = [
        _value_fault(adapter.get(result), expected.value(case), dtype)
        for case, result in zip(cases, results, strict=True)
    ]
    if adapter.settings.backend.mode != "rule":
        gradients = iter(_gradient(adapter, Implementation("loss", loss, "variant"), point))
        for at, case in enumerate(cases):
            for name in (name for name in case.names if name in FLOATS):
                fault = _fault(next(gradients), expected.gradient(case, name), dtype)
                if fault and not faults[at]:
                    faults[at] = f"its derivative for {name} {fault}"
    return [
        CaseResult(case, "failed" if fault else "ok", fault)
        for case, fault in zip(cases, faults, strict=True)
    ]


def _gradient(adapter: Adapter, loss: Implementation, point: InputValues) -> Any:
    operation = make_operation(adapter, loss, point, "gradient")
    operation.complete()
    return operation.read(operation.bind(operation.signature.put(point))()).derivative


def _value_fault(got: NumpyArray, want: NumpyArray, dtype: str) -> str:
    kind = want.dtype.kind
    if got.dtype.kind.replace("u", "i") != kind or (kind == "f" and got.dtype != dtype):
        return f"its value is {got.dtype}"
    fault = _fault(got, want, dtype)
    return f"its value {fault}" if fault else ""


def _fault(got: NumpyArray, want: NumpyArray, dtype: str) -> str:
    if got.shape != want.shape:
        return f"has shape {got.shape}, not {want.shape}"
    if not np.allclose(got, want, rtol=TOLERANCE[dtype], atol=TOLERANCE[dtype]):
        return f"is {got.tolist()}, not {want.tolist()}"
    return ""


if __name__ == "__main__":  # for `_checked_by`
    checked = check_backend(sys.argv[1], sys.argv[2])
    Path(sys.argv[3]).write_text(json.dumps([[each.status, each.reason] for each in checked]))
