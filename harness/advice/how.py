"""The lines to paste for a piece of advice, in terms of the user's function and its arguments.

They go where the function and its arguments have been made, unless a comment names another place.
"""

import pkgutil
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gradmark.advice.derivatives import derivative_lines
from gradmark.advice.experiments import Experiment
from gradmark.advice.names import Names, Value, as_name
from gradmark.backends.catalogue import BACKENDS, GENERATOR
from gradmark.backends.spelling import Derivative, Spelling
from gradmark.diagnostics.surfaces import spelled
from gradmark.plan.planning import PlannedCell
from gradmark.problems.catalogue import BUILT_IN
from gradmark.problems.pickling import is_pickled
from gradmark.reports.text.labels import plain
from gradmark.results.record.cell import Cell
from gradmark.results.record.details import ChangedLines, Graph

_OF_THE_DERIVATIVE = {"compile", "mode", "chunk", "sparse"}  # the kinds that change how it is taken
_MODULES = ("copy", "os", "gradmark", "numpy", "scipy.sparse", "threadpoolctl")


@dataclass(frozen=True)
class Code:
    """What is known of the user's code."""

    original: PlannedCell
    graph: Graph | None
    colouring: Path  # with the mode before its suffix
    translation: Path


def how(experiment: Experiment, cell: Cell, code: Code) -> str:
    if experiment.is_a_port:
        return "\n".join(_ported(cell, code))
    writer = _Writer(experiment.parts or [experiment], cell, code)
    top, lines = list[str](), writer.lines()
    if writer.spelling.sets_threads_first:
        top = [*writer.imports_for(writer.threads), *writer.threads]
    else:
        lines = [*writer.threads, *lines]
    if writer.is_in_a_function:  # where an import would hide the name from the lines above it
        top += dict.fromkeys([*writer.imports_for(lines), *filter(_is_an_import, lines)])
        lines = [line for line in lines if not _is_an_import(line)]
    else:
        lines = [*writer.imports_for(lines), *lines]
    placed = ["# at the top of the program", *top] if top else []
    placed += [line for change in cell.changed_lines for line in _changed(change)]
    between = ["# then"] if placed and lines else []
    return "\n".join([*placed, *between, *lines])


def _ported(cell: Cell, code: Code) -> list[str]:
    """Code for another framework cannot be pasted in, since all that calls it would change too."""
    backend = BACKENDS[cell.identity.backend]
    timed = f"# what was timed is {backend.summary} ({backend.name}), where f is"
    if not cell.translated_from:
        return [timed, f"# your own variant {plain(cell.identity.variant)}"]
    return [timed, "# a translation, which can guide yours:", f"# {plain(str(code.translation))}"]


def _is_an_import(line: str) -> bool:
    return line.startswith(("import ", "from "))


def _changed(change: ChangedLines) -> list[str]:
    """The old lines are comments, so that all of it can be pasted over them."""
    old = [f"#{line.removeprefix(' ')}" for line in change.before.splitlines()]
    if not old:
        heading = "add above"
    elif change.after:
        heading = "in place of"
    else:
        heading = "delete"
    place = plain(change.line)
    if len(old) > 1:
        first = int(change.line.rpartition(":")[2])
        place += f"-{first + len(old) - 1}"
    return [f"# {heading} {place}", *old, *change.after.splitlines()]


class _Writer:
    def __init__(self, parts: Sequence[Experiment], cell: Cell, code: Code) -> None:
        self._parts, self._cell, self._code = {part.kind: part for part in parts}, cell, code
        self._it, self._backend = cell.identity, BACKENDS[cell.identity.backend]
        self._names = Names(code.original, code.graph)
        self.is_in_a_function = self._names.written.local_names is not None
        self._bound: set[str] = set()
        self.spelling: Spelling = pkgutil.resolve_name(self._backend.family.spelling)()
        self.threads = [self.spelling.threads(self._it.threads)] if "threads" in self._parts else []

    def lines(self) -> list[str]:
        """In an order in which each can build on those before it."""
        if self._it.backend == GENERATOR:
            return self._derived()
        lines = [
            *self._inputs(),
            *self._precision(),
            *self._variant(),
            *self._checkpoint(),
            *self._autocast(),
            *self._accelerated(),
            *self._derivative(),
        ]
        if any(re.search(r"[( ]xp[,)]", line) for line in lines):
            it = self._it
            device = f', device="{it.device}"' if it.device != "cpu" else ""
            lines.insert(0, f'xp = gradmark.xp_of("{self._cell.family}", "{it.dtype}"{device})')
        return lines

    def imports_for(self, lines: list[str]) -> list[str]:
        text = "\n".join(lines)
        imports = [
            f"import {name}"
            for name in sorted([*_MODULES, *self.spelling.modules])
            if re.search(rf"(?<![\w./]){re.escape(name)}\.\w", text)
        ]
        return [line for line in imports if line not in lines]

    def _binding(self, values: Iterable[Value | None]) -> list[str]:
        """Gives their names to those that have none yet."""
        lines = []
        for value in values:
            if value and value.name != value.text and value.name not in self._bound:
                self._bound.add(value.name)
                lines.append(f"{value.name} = {value.text}")
        return lines

    def _function(self) -> list[str]:
        names = self._names
        function = Value(names.function, "", names.function_text(self._it.variant), "")
        if names.written.kind == "model" and not names.written.has_alternatives:
            return self._binding([names.model_value])
        return self._binding([names.model_value, function])

    def _inputs(self) -> list[str]:
        part, original = self._parts.get("variant"), self._code.original
        if not (part and part.params):
            return []
        given = "".join(f", {name}={value!r}" for name, value in self._given_parameters().items())
        problem, seed = as_name(original.problem.name), original.selection.seed
        return [f"inputs = {problem}.inputs(numpy.random.default_rng({seed}){given})"]

    def _given_parameters(self) -> dict[str, object]:
        known = self._code.original.problem.parameters
        return {name: it for name, it in self._it.params.items() if it != known[name].default}

    def _precision(self) -> list[str]:
        if self._it.dtype == self._code.original.identity.dtype:
            return []
        values = [it for it in (self._names.model_value, *self._names.values) if it]
        kinds = {value.name: value.kind for value in values}
        return [*self._binding(values), *self.spelling.precision(self._it.dtype, kinds)]

    def _variant(self) -> list[str]:
        variant, old = self._it.variant, self._code.original.identity.variant
        if variant == old:
            return []
        if self._names.written.has_alternatives or as_name(variant) == variant:
            return self._function()
        problem = as_name(self._code.original.problem.name)
        self._bound.add(self._names.function)
        return [f"{self._names.function} = {problem}.implementation({variant!r}).function"]

    def _checkpoint(self) -> list[str]:
        """A scan's is among the changed lines."""
        is_of_blocks = "checkpoint" in self._parts and "blocks" in self._it.options["checkpoint"]
        return (self._cell.checkpoint_code or "").splitlines() if is_of_blocks else []

    def _autocast(self) -> list[str]:
        part, names = self._parts.get("precision"), self._names
        if not (part and "autocast" in part.options):
            return []
        target = f"{names.function}.forward" if names.written.kind == "model" else names.function
        cast = self.spelling.autocast(target, self._it.device, part.options["autocast"])
        return [*self._function(), f"{target} = {cast}"]

    def _accelerated(self) -> list[str]:
        if "fuse" not in self._parts:
            return []
        names = self._names
        arguments = [names.function, *(["xp"] if names.call.takes_xp else [])]
        arguments += [value.passed_as for value in names.values if value.passed_as]
        if names.keywords and not names.written.kwargs:
            arguments.append(f"kwargs=dict({', '.join(f'{it}={it}' for it in names.keywords)})")
        if names.written.kind != "sampler":
            arguments += self._options_of_accelerate()
        line = f"{names.function} = gradmark.accelerate({', '.join(arguments)})"
        return [*self._function(), *self._binding(names.values), line]

    def _options_of_accelerate(self) -> list[str]:
        names, options = self._names, []
        call = names.call
        if call.takes_xp or call.wrt != [*call.parameters][:1]:
            # By position, since a problem's own signature does not show its parameters.
            order = [name for name in call.parameters if name not in (call.model, *names.keywords)]
            first = 1 if call.takes_xp else 0
            wrt = [first + order.index(it) if it in order else it for it in names.wrt]
            options.append(f"wrt={wrt[0] if len(wrt) == 1 else tuple(wrt)!r}")
        if names.written.has_aux is not None:
            options.append(f"has_aux={names.written.has_aux}")
        return options

    def _derivative(self) -> list[str]:
        parts = [part for kind, part in self._parts.items() if kind in _OF_THE_DERIVATIVE]
        if not parts:
            return []
        names, derivative = self._names, self._as_taken()
        name, is_dynamic = names.function, self._it.options.get("dynamic") is True
        if names.written.kind == "sampler":  # which compiles its potential by itself
            option = f"forward_mode_differentiation={derivative.way == 'forward'}"
            line = f"{name} = type({name})({name}.model, {option})  # and your other options"
            return [*self._function(), line]
        compiled = self.spelling.compiled_function(name, derivative.op, is_dynamic)
        if compiled and derivative.is_compiled:
            return [*self._function(), f"{name} = {compiled}"]
        if not self.spelling.differentiates:
            return [f"# {plain(part.text)}" for part in parts]
        call, function, text = names.call, list[str](), names.function_text(self._it.variant)
        if not names.model:  # which is one of the derivative's parameters
            if text.isidentifier() and name not in self._bound:
                call = replace(call, callee=text)
            else:
                function = self._function()
        return [*function, *derivative_lines(self.spelling, call, derivative)]

    def _as_taken(self) -> Derivative:
        cell, options = self._cell, self._it.options
        colouring = self._code.colouring.with_suffix(f".{cell.mode}.npz")
        return Derivative(
            self._code.original.operator.called,
            options.get("order", cell.mode),
            self._backend.compiled,
            cell.chunk,
            self._code.original.problem.batch,
            options.get("batching") != "loop",
            str(colouring) if options.get("sparse") else None,
            self._names.form.sorted_order,
        )

    def _derived(self) -> list[str]:
        """For `xp` code on a framework that `gradmark.accelerate` does not take."""
        it, problem = self._it, self._code.original.problem
        if is_pickled(problem.source):
            once = f"save it as a problem in loss.py, and run {_derive_command('problem=loss.py')}"
        else:
            is_built_in = problem.source in BUILT_IN
            source = problem.source if is_built_in else f"{problem.source}:{problem.name}"
            settings = [f"problem={source}", f"variant={it.variant}", f"dtype={it.dtype}"]
            settings += [f"params.{name}={it}" for name, it in self._given_parameters().items()]
            once = plain(_derive_command(*settings))
        arguments = ", ".join(f"{name}={name}" for name in self._names.kinds)
        return [
            *self._inputs(),
            *self._precision(),
            f"# once: {once}",
            "from rule import value_and_grad",
            f"value, gradient = value_and_grad({arguments})",
        ]


def _derive_command(*settings: str) -> str:
    words = (word for each in settings for word in spelled(each, "command").split(" ", 1))
    return shlex.join(["bench", "derive", *words])
