"""gradmark from Python: in a script, with or without a `__main__` guard, or in a notebook."""

import os
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gradmark import advice, runs
from gradmark.backends.catalogue import BACKENDS
from gradmark.diagnostics import Diagnostic, Surface, diagnostic_of
from gradmark.errors import UsageError, require_a_supported_system, unknown
from gradmark.plan import api_arguments, parsing
from gradmark.plan.api_arguments import speaking_as
from gradmark.problems.definition import Problem
from gradmark.problems.pickling import PICKLE_FOLDER
from gradmark.problems.torch_compiled import is_compiled
from gradmark.reports.interactive import Run, shown
from gradmark.reports.text.progress import Observer, ProgressBar
from gradmark.results.record import store

if TYPE_CHECKING:
    from gradmark.problems.arguments import Wrt
    from gradmark.problems.from_call import GivenCall


def run(
    problem: api_arguments.Problems,
    backend: str | Iterable[str] = "all",
    *,
    out: str | os.PathLike[str] | None = None,
    progress: bool = True,
    scheduler: Any = None,
    client: Any = None,
    **options: Any,
) -> Run:
    """Check, time and store a problem, as `bench run` does.

    `problem` is a decorated function, a built-in name or a file. The other arguments are the
    command's options; `params` and `options` are dicts, and a list sweeps. A failed cell is a row,
    and bad usage raises `gradmark.UsageError`.

    `client`, a Dask client, or `scheduler`, a client or an address, spreads it over a cluster.
    """
    with speaking_as("python"):
        keywords = {"backend": backend, **options}
        return _run(problem, "python", out, progress, scheduler, client, **keywords)


def measure(
    f: Any,
    /,
    *args: Any,
    wrt: "Wrt | None" = None,
    kwargs: Mapping[str, Any] | None = None,
    has_aux: bool | None = None,
    batch: "Wrt" = (),
    **options: Any,
) -> Run:
    """Check and time the gradient of `f(*args, **kwargs)`, on its framework's reverse backends.

    `f` is any callable, or a dict of named alternatives, which are checked against the first.
    `wrt` is a position, a name, or a tuple of them. It is 0 by default, and the model's parameters
    if `f` is a model or one of its methods. The arguments keep their dtypes and their device, and
    are never changed. `has_aux` and `batch` are as for `problem`, though `batch` takes positions
    too. The other options are those of `run`.

    `f` may also be NumPyro's `NUTS` or `HMC`, with its model's arguments. Then the gradient is that
    of the potential, for the latent sites.
    """
    known = ["out", "progress", "scheduler", "client"]
    with speaking_as("call"):
        call, options = _call_and_options(f, args, wrt, kwargs, has_aux, batch, options, known)
        own = [it for it in BACKENDS.values() if it.family.name == call.framework]
        reverse = [it.name for it in own if it.mode == "reverse"]
        options.setdefault("backend", reverse or "reverse")
        return _run(call.problem, "call", **options)


def advise(
    f: Any,
    /,
    *args: Any,
    wrt: "Wrt | None" = None,
    kwargs: Mapping[str, Any] | None = None,
    has_aux: bool | None = None,
    batch: "Wrt" = (),
    budget: float = advice.DEFAULT_BUDGET_S,
    out: str | os.PathLike[str] | None = None,
    progress: bool = True,
    **options: Any,
) -> Run:
    """Say why the gradient of `f(*args, **kwargs)` is slow, and try changes for `budget` seconds.

    The arguments are those of `measure`. Without `args`, `f` may be a problem, as for `run`.
    `backend` is the way that you run it today: by default jitted for JAX, and eager for PyTorch
    unless `f` or a model is compiled. The run has the lists `findings` and `advice`.
    """
    _require_a_users_process()
    is_a_problem = isinstance(f, Problem | str | Path) and not (args or kwargs)
    surface: Surface = "python" if is_a_problem else "call"
    with speaking_as(surface):
        if not is_a_problem:
            if any(map(is_compiled, (f, *args))):
                options = {"backend": "torch-compile"} | options
            call, options = _call_and_options(f, args, wrt, kwargs, has_aux, batch, options, [])
            f = call.problem
        selection, objects = api_arguments.select(f, options, surface)
        request, command = runs.RunRequest(selection, objects=objects), _command()
        with ProgressBar() as bar:
            budget_s, path = parsing.real_number("budget", budget), Path(out) if out else None
            done = advice.advise(request, budget_s, command, path, bar if progress else Observer())
    return shown(done)


def _run(
    problem: api_arguments.Problems,
    surface: Surface,
    out: str | os.PathLike[str] | None = None,
    progress: bool = True,
    scheduler: Any = None,
    client: Any = None,
    **options: Any,
) -> Run:
    _require_a_users_process()
    selection, objects = api_arguments.select(problem, options, surface)
    request = runs.RunRequest(selection, objects=objects, scheduler=client or scheduler)
    command, path = _command(), Path(out) if out else None
    with ProgressBar() as bar:
        done = runs.start(request, command, path, bar if progress else Observer())
    return shown(done)


def _command() -> list[str]:
    """Without the script's arguments, which are none of gradmark's, and may be secret."""
    return ["python", *sys.argv[:1]]


def _call_and_options(
    f: Any,
    args: Sequence[Any],
    wrt: "Wrt | None",
    kwargs: Mapping[str, Any] | None,
    has_aux: bool | None,
    batch: "Wrt",
    options: dict[str, Any],
    also_known: Sequence[str],
) -> tuple["GivenCall", dict[str, Any]]:
    from gradmark.problems.from_call import problem_of  # it needs NumPy
    from gradmark.problems.samplers import uses_forward_mode

    known = [*also_known, *api_arguments.KEYWORDS]
    for name in options.keys() - set(known):
        cause = diagnostic_of(unknown("option", name, known))
        raise UsageError(Diagnostic("unknown-keyword", unknown=cause, keyword=name))
    call = problem_of(f, args, kwargs or {}, wrt, has_aux, batch, "dtype" not in options)
    if uses_forward_mode(f):
        options = {"backend": "jax-forward"} | options
    return call, {"dtype": call.dtype, "device": call.device} | options


def _require_a_users_process() -> None:
    require_a_supported_system()
    if PICKLE_FOLDER in os.environ:  # or each worker would start workers of its own, without end
        raise UsageError(
            "a worker imported a file that calls gradmark: put that call under "
            '`if __name__ == "__main__":`'
        )


def load(path: str | os.PathLike[str] | None = None) -> Run:
    """Open a stored run or gate; by default the latest. A damaged line gives a warning."""
    with speaking_as("python"):
        stored = store.load(store.latest_path() if path is None else path)
    for message in stored.warnings:
        warnings.warn(message, stacklevel=2)
    return shown(stored)
