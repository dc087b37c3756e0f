"""A run as Python gets it: it prints as its tables, and shows as them in Jupyter."""

import io
from typing import TYPE_CHECKING

from rich.console import Console

from gradmark.reports.html.fragment import run_fragment
from gradmark.reports.text.columns import WIDTH
from gradmark.reports.text.terminal import print_run
from gradmark.results import exports
from gradmark.results.record import run as records

if TYPE_CHECKING:
    import pandas as pd


class Run(records.Run):
    """A run of any kind. It prints as its tables, and shows as them in Jupyter."""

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


class PlainRun(Run, records.PlainRun):
    """Cells that were raced, checked or profiled."""


class GateRun(Run, records.GateRun):
    """A stored gate, with its `comparisons`."""


class BisectionRun(Run, records.BisectionRun):
    """A stored bisection, with its `steps` and what it `found`."""


class AdviceRun(Run, records.AdviceRun):
    """With the lists `findings` and `advice`."""


_SHOWN: dict[type[records.Run], type[Run]] = {
    records.PlainRun: PlainRun,
    records.GateRun: GateRun,
    records.BisectionRun: BisectionRun,
    records.AdviceRun: AdviceRun,
}


def shown(run: records.Run) -> Run:
    return _SHOWN[type(run)](**vars(run))
