"""gradmark from Python: in a script, with or without a `__main__` guard, or in a notebook."""

import inspect
import io
import os
import sys
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from rich.console import Console

from gradmark import runs
from gradmark.backends.catalogue import BACKENDS
from gradmark.errors import UsageError, require_a_supported_system, unknown
from gradmark.plan import api_arguments
from gradmark.problems.errors import ProblemError
from gradmark.problems.pickling import PICKLE_FOLDER
from gradmark.reports.html.fragment import run_fragment
from gradmark.reports.text.columns import WIDTH
from gradmark.reports.text.progress import Observer, ProgressBar
from gradmark.reports.text.terminal import print_run
from gradmark.results import exports
from gradmark.results.record import run as records
from gradmark.results.record import store

if TYPE_CHECKING:
    import pandas as pd

    from gradmark.problems.from_call import Wrt


class Run(records.Run):
    """A finished run. It prints as its tables, and shows as them in Jupyter."""

    def to_frame(self) -> "pd.DataFrame":
        """A row for each cell, with the record's fields, and `param_NAME` for each parameter."""
        import pandas as pd

        return pd.DataFrame(
            exports.flat_row(cell) | {f"param_{k}": v for k, v in cell.identity.params.items()}
            for cell in self.cells
        )

    def __repr__(self) -> str:
        text = io.StringIO()
        print_run(Console(file=text, width=WIDTH, color_system=None, force_jupyter=False), self)
        return "\n".join(line.rstrip() for line in text.getvalue().rstrip().splitlines())

    def _repr_html_(self) -> str:
        return run_fragment(self)


def run(
    problem: api_arguments.Problems,
    backend: api_arguments.Many[str] = "all",
    *,
    out: str | os.PathLike[str] | None = None,
    progress: bool = True,
    scheduler: Any = None,
    client: Any = None,
    **options: Unpack[api_arguments.Options],
) -> Run:
    """Check, time and store a problem, as `bench run` does.

    `problem` is a decorated function, a built-in name or a file. The other arguments are the
    command's options; `params` and `options` are dicts, and a list sweeps. A failed cell is a row,
    and bad usage raises `gradmark.UsageError`.

    `client`, a Dask client, or `scheduler`, a client or an address, spreads it over a cluster.
    """
    require_a_supported_system()
    if PICKLE_FOLDER in os.environ:  # or each worker would start workers of its own, without end
        raise UsageError(
            "a worker imported a file that calls gradmark: put that call under "
            '`if __name__ == "__main__":`'
        )
    selection, objects = api_arguments.select(problem, backend, **options)
    request = runs.RunRequest(selection, objects=objects, scheduler=client or scheduler)
    command, path = ["python", *sys.argv], Path(out) if out else None
    with ProgressBar() as bar:
        done = runs.start(request, command, path, bar if progress else Observer())
    return Run(**vars(done))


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
    """
    from gradmark.problems.from_call import problem_of  # it needs NumPy

    known = [*[*inspect.signature(run).parameters][1:-1], *api_arguments.Options.__annotations__]
    for name in options.keys() - set(known):
        raise UsageError(
            f"{unknown('option', name, known)} To pass it to f, write kwargs={{{name!r}: ...}}"
        )
    try:
        call = problem_of(f, args, kwargs or {}, wrt, has_aux, batch, "dtype" not in options)
        own = [it for it in BACKENDS.values() if it.family.name == call.framework]
        reverse = [it.name for it in own if it.mode == "reverse"]
        inferred = {"backend": reverse or "reverse", "dtype": call.dtype, "device": call.device}
        options = inferred | options
        return run(call.problem, **options)
    except ProblemError as error:
        raise UsageError(str(error)) from error


def load(path: str | os.PathLike[str] | None = None) -> Run:
    """Open a stored run or gate; by default the latest. A damaged line gives a warning."""
    stored = store.load(store.latest_path() if path is None else path)
    for message in stored.warnings:
        warnings.warn(message, stacklevel=2)
    return Run(**vars(stored))
