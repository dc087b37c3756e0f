"""The protocol's modules: what each of their functions computes, and how its output is written."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from gradmark.problems.definition import Function, Problem
from gradmark.problems.gradbench import (
    an_ode,
    ba,
    det,
    hello,
    ht,
    kmeans,
    llsq,
    lse,
    lstm,
    particle,
    posterior,
    saddle,
)
from gradmark.problems.inputs.values import NumpyArray
from gradmark.worker.gradbench import functions, inputs

BA_LEADING_ENTRIES = 30  # of each list of the Jacobian, only these and the last are sent
_MODES = {"f": "forward", "r": "reverse"}


def _as_it_is(array: NumpyArray) -> Any:
    return array.tolist()


def _flat(*arrays: NumpyArray) -> Any:
    return np.concatenate([array.ravel() for array in arrays]).tolist()


def _gmm_gradient(*arrays: NumpyArray) -> Any:
    return dict(zip(("alpha", "mu", "q", "l"), map(_as_it_is, arrays), strict=True))


def _ba_errors(errors: NumpyArray) -> Any:
    count = len(errors) // 3
    return {
        "reproj_error": {"elements": errors[:2].tolist(), "repeated": count},
        "w_err": {"element": errors[2 * count].item(), "repeated": count},
    }


def _ba_jacobian(*arrays: NumpyArray) -> Any:
    ends = (_flat(array[:BA_LEADING_ENTRIES], array[-1:]) for array in arrays)
    return dict(zip(("rows", "cols", "vals"), ends, strict=True))


def _ht_jacobian(columns: NumpyArray) -> Any:
    return columns.reshape(len(columns), -1).T.tolist()


@dataclass(frozen=True)
class ModuleFunction:
    computes: Literal["value", "gradient"] | Function  # an operator, or one of `functions`
    to_json: Callable[..., Any] = _as_it_is  # of the result's arrays, off the clock


@dataclass(frozen=True)
class Module:
    problem: Problem
    input: type[inputs.Input]
    functions: Mapping[str, ModuleFunction]

    @property
    def is_plain_gradient(self) -> bool:
        """Otherwise it needs the passes of an AD backend, to seed or nest them."""
        return any(each.computes == "gradient" for each in self.functions.values())


def _in_all_modes(function: Function) -> dict[str, ModuleFunction]:
    return {
        outer + inner: ModuleFunction(partial(function, _MODES[outer], _MODES[inner]))
        for outer in _MODES
        for inner in _MODES
    }


_VALUE, _GRADIENT = ModuleFunction("value"), ModuleFunction("gradient")
_FLAT_GRADIENT = ModuleFunction("gradient", _flat)

MODULES = {
    "hello": Module(hello.hello, inputs.Hello, {"square": _VALUE, "double": _GRADIENT}),
    "lse": Module(lse.lse, inputs.Lse, {"primal": _VALUE, "gradient": _GRADIENT}),
    "llsq": Module(llsq.llsq, inputs.Llsq, {"primal": _VALUE, "gradient": _GRADIENT}),
    "det": Module(det.det, inputs.Det, {"primal": _VALUE, "gradient": _FLAT_GRADIENT}),
    "lstm": Module(lstm.lstm, inputs.Lstm, {"objective": _VALUE, "jacobian": _FLAT_GRADIENT}),
    "ode": Module(
        an_ode.an_ode,
        inputs.Ode,
        {"primal": ModuleFunction(functions.final_state), "gradient": _GRADIENT},
    ),
    "gmm": Module(
        posterior.posterior,
        inputs.Gmm,
        {"objective": _VALUE, "jacobian": ModuleFunction("gradient", _gmm_gradient)},
    ),
    "kmeans": Module(
        kmeans.kmeans, inputs.Kmeans, {"cost": _VALUE, "dir": ModuleFunction(functions.newton_step)}
    ),
    "ba": Module(
        ba.ba,
        inputs.Ba,
        {
            "objective": ModuleFunction("value", _ba_errors),
            "jacobian": ModuleFunction(functions.ba_jacobian, _ba_jacobian),
        },
    ),
    "ht": Module(
        ht.ht,
        inputs.Ht,
        {
            "objective": ModuleFunction(functions.ht_objective, _flat),
            "jacobian": ModuleFunction(functions.ht_jacobian, _ht_jacobian),
        },
    ),
    "particle": Module(particle.particle, inputs.Particle, _in_all_modes(functions.best_control)),
    "saddle": Module(saddle.saddle, inputs.Saddle, _in_all_modes(functions.saddle_point)),
}
