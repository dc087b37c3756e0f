"""The options that select cells, declared once for every command that takes them."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from gradmark.errors import UsageError
from gradmark.plan import parsing
from gradmark.plan.selection import DEFAULT_TIMEOUT_S, Selection

Given = dict[str, Any]  # the fields of a Selection that the command line set
Command = Callable[..., None]


def option(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, show_default=False)


def _given(
    problem: Annotated[
        list[str] | None, option("--problem", "NAME", "A built-in, FILE.py, FILE.py:NAME or all.")
    ] = None,
    backend: Annotated[
        list[str] | None, option("--backend", "NAME", "A backend, family or mode. Default: all.")
    ] = None,
    variant: Annotated[
        list[str] | None, option("--variant", "NAME", "Only these variants and rules.")
    ] = None,
    op: Annotated[
        list[str] | None,
        option("--op", "NAME", "gradient (usual), step, hvp, ...: see `bench list`."),
    ] = None,
    size: Annotated[list[str] | None, option("--size", "NAME", "tiny, default or large.")] = None,
    param: Annotated[
        list[str] | None,
        option("--param", "K=V", "A parameter, such as n=300,3000. Beats --size."),
    ] = None,
    options: Annotated[
        list[str] | None,
        option("--option", "K=V", "How a derivative is taken: order, chunk, sparse, ..."),
    ] = None,
    dtype: Annotated[
        list[str] | None,
        option("--dtype", "NAME", "float64 (default), float32, bfloat16 or float16."),
    ] = None,
    threads: Annotated[list[str] | None, option("--threads", "N", "Default: 1.")] = None,
    device: Annotated[
        list[str] | None, option("--device", "NAME", "cpu (default) or cuda.")
    ] = None,
    seed: Annotated[int | None, option("--seed", "N", "For the inputs. Default: 0.")] = None,
    env: Annotated[
        list[str] | None, option("--env", "K=V", "Set a variable in the workers; K= unsets it.")
    ] = None,
    timeout: Annotated[
        float | None,
        option("--timeout", "SECONDS", f"For each cell. Default: {DEFAULT_TIMEOUT_S:g}."),
    ] = None,
    max_memory: Annotated[
        str | None,
        option(
            "--max-memory", "SIZE", "For each worker, such as 8GiB. Default: half of what is free."
        ),
    ] = None,
    tolerance: Annotated[
        str | None,
        option("--tolerance", "1e-4", "The relative error allowed in a derivative."),
    ] = None,
    surrogate: Annotated[
        list[str] | None,
        option("--surrogate", "NAME", "A custom rule that departs from the derivative on purpose."),
    ] = None,
    no_check: Annotated[
        bool, typer.Option("--no-check", help="Time without checking. Nothing is then ranked.")
    ] = False,
    quick: Annotated[
        bool, typer.Option("--quick", help="Fewer samples and no ÷ func, but the whole check.")
    ] = False,
) -> Given:
    def counts(flag: str, texts: list[str]) -> list[int]:
        numbers = (parsing.whole_number(flag, each) for each in parsing.comma_lists(flag, texts))
        return list(dict.fromkeys(numbers))

    readers: list[tuple[str, str, Any, Callable[[str, Any], Any]]] = [
        ("problems", "--problem", problem, parsing.problem_names),
        ("backends", "--backend", backend, parsing.comma_lists),
        ("variants", "--variant", variant, parsing.comma_lists),
        ("ops", "--op", op, parsing.comma_lists),
        ("sizes", "--size", size, parsing.comma_lists),
        ("params", "--param", param, parsing.assignments),
        ("options", "--option", options, parsing.assignments),
        ("dtypes", "--dtype", dtype, parsing.comma_lists),
        ("threads", "--threads", threads, counts),
        ("devices", "--device", device, parsing.comma_lists),
        ("seed", "--seed", seed, parsing.whole_number),
        ("env", "--env", env, parsing.variables),
        ("timeout", "--timeout", timeout, parsing.real_number),
        ("max_memory", "--max-memory", max_memory, parsing.byte_count),
        ("tolerance", "--tolerance", tolerance, parsing.real_number),
        ("surrogates", "--surrogate", surrogate, parsing.comma_lists),
        ("check", "--no-check", no_check or None, lambda flag, given: False),
        ("quick", "--quick", quick or None, lambda flag, given: True),
    ]
    return {name: read(flag, text) for name, flag, text, read in readers if text not in (None, [])}


def selects_cells(**help_texts: str) -> Callable[[Command], Command]:
    """Give a command all of those options, in place of its first argument.

    `help_texts` are for the options that mean something else in this command.
    """
    shared = dict(inspect.signature(_given).parameters)
    for name, text in help_texts.items():
        annotation = Annotated[list[str] | None, option(f"--{name}", "NAME", text)]
        shared[name] = shared[name].replace(annotation=annotation)

    def decorate(command: Command) -> Command:
        own = list(inspect.signature(command).parameters.values())[1:]

        @functools.wraps(command)
        def with_selection(**values: Any) -> None:
            command(_given(**{name: values.pop(name) for name in shared}), **values)

        parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (*shared.values(), *own)]
        with_selection.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_selection.__annotations__ = {each.name: each.annotation for each in parameters}
        return with_selection

    return decorate


def selection_of(given: Given) -> Selection:
    if "problems" not in given:
        raise UsageError("say what to measure: --problem NAME, FILE.py or all (see `bench list`)")
    return Selection(**given)
