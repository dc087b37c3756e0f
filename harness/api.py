"""gradmark from Python: in a script, with or without a `__main__` guard, or in a notebook."""

import inspect
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gradmark import advice, runs
from gradmark.advice.budget import DEFAULT_BUDGET_S, Budget
from gradmark.backends.catalogue import BACKENDS
from gradmark.diagnostics import Diagnostic, Surface, diagnostic_of
from gradmark.errors import UsageError, require_a_supported_system, unknown
from gradmark.measuring import Setup
from gradmark.plan.api_arguments import KEYWORDS, Problems, select, speaking_as
from gradmark.plan.parsing import real_number
from gradmark.plan.written_call import WrittenCall
from gradmark.problems.definition import Problem
from gradmark.problems.pickling import PICKLE_FOLDER
from gradmark.problems.torch_compiled import is_compiled
from gradmark.processes.kept_launcher import kept_launcher
from gradmark.reports.interactive import Run, shown
from gradmark.reports.notebook import NotebookAdvice, notebook_shell
from gradmark.reports.text.advice_stream import AdviceStream
from gradmark.reports.text.progress import Observer, ProgressBar
from gradmark.results.record import store

if TYPE_CHECKING:
    from gradmark.problems.arguments import Wrt
    from gradmark.problems.from_call import GivenCall


def run(
    problem: Problems,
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
        request = _request(problem, {"backend": backend, **options}, "python")
        return _run(replace(request, scheduler=client or scheduler), out, progress)


def measure(
    f: Any,
    /,
    *args: Any,
    wrt: "Wrt | None" = None,
    kwargs: Mapping[str, Any] | None = None,
    has_aux: bool | None = None,
    batch: "Wrt" = (),
    out: str | os.PathLike[str] | None = None,
    progress: bool = True,
    scheduler: Any = None,
    client: Any = None,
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
    from gradmark.problems.from_call import problem_of  # it needs NumPy

    with speaking_as("call"):
        _require_known(options, measure)
        call = problem_of(f, args, kwargs or {}, wrt, has_aux, batch, "dtype" not in options)
        options = {"backend": _usual_backends(call.problem)} | _implied_by(f, call) | options
        request = _request(call.problem, options, "call")
        return _run(replace(request, scheduler=client or scheduler), out, progress)


def advise(
    f: Any,
    /,
    *args: Any,
    wrt: "Wrt | None" = None,
    kwargs: Mapping[str, Any] | None = None,
    has_aux: bool | None = None,
    batch: "Wrt" = (),
    budget: float = DEFAULT_BUDGET_S,
    out: str | os.PathLike[str] | None = None,
    progress: bool = True,
    **options: Any,
) -> Run:
    """Say why the gradient of `f(*args, **kwargs)` is slow, and try changes, in `budget` seconds.

    The arguments are those of `measure`. Without `args`, `f` may be a problem, as for `run`.
    `backend` is the way that you run it today: by default jitted for JAX, and eager for PyTorch
    unless `f` or a model is compiled. `threads` is by default what this process uses. The run has
    the lists `findings` and `advice`. After a Ctrl-C, `gradmark.load()` has what was measured.
    """
    with speaking_as("python"):
        allowed = Budget(real_number("budget", budget))
    if isinstance(f, Problem | str | Path) and not (args or kwargs):
        with speaking_as("python"):
            return _advise(_request(f, options, "python"), allowed, out, progress, options)

    from gradmark.problems.from_call import problem_of  # it needs NumPy

    with speaking_as("call"):
        _require_known(options, advise)
        call = problem_of(f, args, kwargs or {}, wrt, has_aux, batch, "dtype" not in options)
        if any(map(is_compiled, (f, *args))):
            options = {"backend": "torch-compile"} | options
        options = {"backend": call.framework} | _implied_by(f, call) | options
        request = _request(call.problem, options, "call")
        inputs = [each.name for each in call.problem.definition.arguments]
        written = WrittenCall(call.kind, inputs, [*(kwargs or {})], has_aux, isinstance(f, Mapping))
        written = written.as_made_by(sys._getframe(1))
        request = replace(request, selection=replace(request.selection, call=written))
        return _advise(request, allowed, out, progress, options)


def load(path: str | os.PathLike[str] | None = None) -> Run:
    """Open a stored run or gate; by default the latest. A damaged line gives a warning."""
    with speaking_as("python"):
        stored = store.load(store.latest_path() if path is None else path)
    for message in stored.warnings:
        warnings.warn(message, stacklevel=2)
    return shown(stored)


def _require_known(options: Mapping[str, Any], function: Callable[..., Run]) -> None:
    """Any other keyword may have been meant for the user's function."""
    parameters = inspect.signature(function).parameters.values()
    known = [*(it.name for it in parameters if it.kind is it.KEYWORD_ONLY), *KEYWORDS]
    for name in options:
        if name not in known:
            cause = diagnostic_of(unknown("option", name, known))
            raise UsageError(Diagnostic("unknown-keyword", unknown=cause, keyword=name))


def _usual_backends(problem: Problem) -> list[str]:
    """Those of its own frameworks in reverse mode. If they have none, the others say so."""
    reverse = [it for it in BACKENDS.values() if it.mode == "reverse"]
    frameworks = {each.using for each in problem.implementations}
    own = [it.name for it in reverse if it.family.name in frameworks]
    return own or [it.name for it in reverse if not it.family.packages]


def _implied_by(f: Any, call: "GivenCall") -> dict[str, Any]:
    """The options that the function and its arguments settle, unless they are given."""
    from gradmark.problems.samplers import uses_forward_mode  # it needs NumPy

    options = {"dtype": call.dtype, "device": call.device}
    if uses_forward_mode(f):
        options["backend"] = "jax-forward"
    return options


def _request(problems: Problems, options: Mapping[str, Any], surface: Surface) -> runs.RunRequest:
    require_a_supported_system()
    if PICKLE_FOLDER in os.environ:  # or each worker would start workers of its own, without end
        raise UsageError(
            "a worker imported a file that calls gradmark: put that call under "
            '`if __name__ == "__main__":`'
        )
    selection, objects = select(problems, options, surface)
    return runs.RunRequest(selection, objects=objects)


def _run(request: runs.RunRequest, out: str | os.PathLike[str] | None, progress: bool) -> Run:
    path = Path(out) if out else None
    with _setup() as setup, ProgressBar() as bar:
        request = replace(request, setup=setup)
        return shown(runs.start(request, _command(), path, bar if progress else Observer()))


def _advise(
    request: runs.RunRequest,
    budget: Budget,
    out: str | os.PathLike[str] | None,
    progress: bool,
    given: Mapping[str, Any],
) -> Run:
    path = Path(out) if out else None
    with _setup() as setup, _observer_of_advice(progress) as observer:
        request = replace(request, setup=setup)
        return shown(advice.advise(request, budget, _command(), path, observer, "threads" in given))


def _observer_of_advice(progress: bool) -> AbstractContextManager[Observer]:
    if not progress:
        return nullcontext(Observer())
    shell = notebook_shell()
    return NotebookAdvice(shell) if shell else AdviceStream(None)


@contextmanager
def _setup() -> Iterator[Setup]:
    with kept_launcher() as launcher:
        yield Setup(launcher=launcher)


def _command() -> list[str]:
    """Without the script's arguments, which are none of gradmark's, and may be secret."""
    return ["python", *sys.argv[:1]]
