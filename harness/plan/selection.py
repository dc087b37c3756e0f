"""What the user asked to measure. Each option is declared here, and nowhere else.

A field of `Selection` with an `Option` becomes a flag of every command that selects cells, a
keyword of the Python calls and of the pytest marker, and an entry of the record's `selection`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from gradmark.diagnostics import Diagnostic, Surface
from gradmark.errors import UsageError
from gradmark.plan import parsing, requirements
from gradmark.plan.declaration import Option
from gradmark.plan.parsing import named
from gradmark.plan.written_call import WrittenCall
from gradmark.problems.definition import DEVICES
from gradmark.problems.dtypes import DTYPES
from gradmark.problems.operators import OPERATORS

DEFAULT_TIMEOUT_S = 300.0


@dataclass(frozen=True)
class Selection:
    """The fields' names are those of stored records, so they stay as they are."""

    problems: Annotated[
        list[str],
        Option(
            "problem",
            "NAME",
            "A built-in, FILE.py, FILE.py:NAME or all.",
            parsing.problem_names,
        ),
    ] = field(default_factory=list)
    backends: Annotated[
        list[str],
        Option(
            "backend",
            "NAME",
            "A backend, family or mode. Default: all.",
            parsing.comma_lists,
            require=requirements.known_backend,
            sweeps=True,
        ),
    ] = field(default_factory=lambda: ["all"])
    variants: Annotated[
        list[str],
        Option(
            "variant", "NAME", "Only these variants and rules.", parsing.comma_lists, sweeps=True
        ),
    ] = field(default_factory=list)
    ops: Annotated[
        list[str],  # if none, each problem's own
        Option(
            "op",
            "NAME",
            "gradient (usual), step, hvp, ...: see `bench list`.",
            parsing.comma_lists,
            require=requirements.among("operator", OPERATORS),
            sweeps=True,
        ),
    ] = field(default_factory=list)
    sizes: Annotated[
        list[str],
        Option("size", "NAME", "tiny, default or large.", parsing.comma_lists, sweeps=True),
    ] = field(default_factory=lambda: ["default"])
    params: Annotated[
        dict[str, list[Any]],
        Option(
            "params",
            "K=V",
            "A parameter, such as n=300,3000. Beats --size.",
            parsing.assignments,
            parsing.dict_of_lists,
            sweeps=True,
        ),
    ] = field(default_factory=dict)
    options: Annotated[
        dict[str, list[Any]],
        Option(
            "options",
            "K=V",
            "How a derivative is taken: order, chunk, sparse, ...",
            parsing.assignments,
            parsing.dict_of_names,
            require=requirements.known_cell_options,
            sweeps=True,
        ),
    ] = field(default_factory=dict)
    dtypes: Annotated[
        list[str],
        Option(
            "dtype",
            "NAME",
            "float64 (default), float32, bfloat16 or float16.",
            parsing.comma_lists,
            require=requirements.among("dtype", DTYPES),
            sweeps=True,
        ),
    ] = field(default_factory=lambda: ["float64"])
    threads: Annotated[
        list[int],
        Option(
            "threads",
            "N",
            "Default: 1.",
            parsing.whole_numbers,
            require=requirements.at_least(1),
            sweeps=True,
        ),
    ] = field(default_factory=lambda: [1])
    devices: Annotated[
        list[str],
        Option(
            "device",
            "NAME",
            "cpu (default) or cuda.",
            parsing.comma_lists,
            require=requirements.among("device", DEVICES),
            sweeps=True,
        ),
    ] = field(default_factory=lambda: ["cpu"])
    seed: Annotated[
        int,
        Option(
            "seed",
            "N",
            "For the inputs. Default: 0.",
            parsing.whole_number,
            require=requirements.at_least(0),
        ),
    ] = 0
    env: Annotated[
        dict[str, str],
        Option(
            "env",
            "K=V",
            "Set a variable in the workers; K= unsets it.",
            parsing.variables,
            parsing.dict_of_variables,
        ),
    ] = field(default_factory=dict)
    timeout: Annotated[
        float,
        Option(
            "timeout",
            "SECONDS",
            f"For each cell. Default: {DEFAULT_TIMEOUT_S:g}.",
            parsing.real_number,
            require=requirements.some_seconds,
            may_change_on_resume=True,
        ),
    ] = DEFAULT_TIMEOUT_S
    max_memory: Annotated[
        int | None,
        Option(
            "max_memory",
            "SIZE",
            "For each worker, such as 8GiB. Default: half of what is free.",
            parsing.byte_count,
            may_change_on_resume=True,
        ),
    ] = None
    tolerance: Annotated[
        float | None,
        Option(
            "tolerance",
            "1e-4",
            "The relative error allowed in a derivative.",
            parsing.real_number,
            require=requirements.relative_error,
        ),
    ] = None
    surrogates: Annotated[
        list[str],
        Option(
            "surrogate",
            "NAME",
            "A custom rule that departs from the derivative on purpose.",
            parsing.comma_lists,
            parsing.rule_names,
        ),
    ] = field(default_factory=list)
    check: Annotated[
        bool,
        Option("check", None, "Time without checking. Nothing is then ranked.", parsing.truth),
    ] = True
    quick: Annotated[
        bool,
        Option("quick", None, "Fewer samples and no ÷ func, but the whole check.", parsing.truth),
    ] = False

    surface: Surface = "command"  # no option, but whose terms the messages use
    call: WrittenCall | None = None  # nor this, which names things in advice's lines to paste
    # As in a gate, a backend must be named if it needs a translation or `bench install`.
    keeps_cells: bool = False

    def __post_init__(self) -> None:
        for name, option in OPTIONS.items():
            value = getattr(self, name)
            if option.require and value is not None:
                for each in value if isinstance(value, list) else [value]:
                    option.require(named(option.keyword), each)
        if self.tolerance and not self.check:
            raise UsageError(Diagnostic("tolerance-without-check"))

    def sweeps(self) -> Iterator[tuple[Diagnostic, list[Any]]]:
        """The name and the values of each list that multiplies the cells of one problem."""
        for name, option in OPTIONS.items():
            value = getattr(self, name)
            if option.sweeps and isinstance(value, dict):
                yield from ((named(option.keyword, key), each) for key, each in value.items())
            elif option.sweeps:
                yield named(option.keyword), value

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in OPTIONS}


OPTIONS: dict[str, Option] = {  # by field
    name: get_args(hint)[1]
    for name, hint in get_type_hints(Selection, include_extras=True).items()
    if get_origin(hint) is Annotated
}
