"""The options that select cells, declared once for every command that takes them."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from gradmark import selection as spelling
from gradmark.errors import UsageError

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
        option("--op", "NAME", "gradient (default), jacobian, hvp, ...: see `bench list`."),
    ] = None,
    size: Annotated[list[str] | None, option("--size", "NAME", "tiny, default or large.")] = None,
    param: Annotated[
        list[str] | None,
        option("--param", "K=V", "A parameter, such as n=300,3000. Beats --size."),
    ] = None,
    options: Annotated[
        list[str] | None,
        option("--option", "K=V", "How a derivative is taken: order, chunk, dynamic."),
    ] = None,
    dtype: Annotated[
        list[str] | None, option("--dtype", "NAME", "float64 (default) or float32.")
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
        option("--timeout", "SECONDS", f"For each cell. Default: {spelling.DEFAULT_TIMEOUT_S:g}."),
    ] = None,
    max_memory: Annotated[
        str | None,
        option(
            "--max-memory", "SIZE", "For each worker, such as 8GiB. Default: half of what is free."
        ),
    ] = None,
) -> Given:
    def counts(flag: str, texts: list[str]) -> list[int]:
        numbers = (spelling.whole_number(flag, each) for each in spelling.comma_lists(flag, texts))
        return list(dict.fromkeys(numbers))

    readers: list[tuple[str, str, Any, Callable[[str, Any], Any]]] = [
        ("problems", "--problem", problem, spelling.problem_names),
        ("backends", "--backend", backend, spelling.comma_lists),
        ("variants", "--variant", variant, spelling.comma_lists),
        ("ops", "--op", op, spelling.comma_lists),
        ("sizes", "--size", size, spelling.comma_lists),
        ("params", "--param", param, spelling.assignments),
        ("options", "--option", options, spelling.assignments),
        ("dtypes", "--dtype", dtype, spelling.comma_lists),
        ("threads", "--threads", threads, counts),
        ("devices", "--device", device, spelling.comma_lists),
        ("seed", "--seed", seed, spelling.whole_number),
        ("env", "--env", env, spelling.variables),
        ("timeout", "--timeout", timeout, spelling.real_number),
        ("max_memory", "--max-memory", max_memory, spelling.byte_count),
    ]
    return {name: read(flag, text) for name, flag, text, read in readers if text not in (None, [])}


def selects_cells(command: Command) -> Command:
    """Give a command all of those options, in place of its first argument."""
    shared = inspect.signature(_given).parameters
    own = list(inspect.signature(command).parameters.values())[1:]

    @functools.wraps(command)
    def with_selection(**values: Any) -> None:
        command(_given(**{name: values.pop(name) for name in shared}), **values)

    parameters = [*shared.values(), *own]
    with_selection.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_selection.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_selection


def selection_of(given: Given) -> spelling.Selection:
    if "problems" not in given:
        raise UsageError("say what to measure: --problem NAME, FILE.py or all (see `bench list`)")
    return spelling.Selection(**given)
