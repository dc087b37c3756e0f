"""Writes a function with a custom rule as an `xp.custom_vjp`, and a checkpoint as `xp`'s."""

from collections.abc import Callable, Sequence
from functools import partial

from gradmark.backends.translation.code import Value, places
from gradmark.backends.translation.writer import Writer
from gradmark.compiler.arrays.linearity import is_zero
from gradmark.compiler.arrays.subprograms import Checkpoint, Subprogram, WithRule

_NONE = Value("literal", "None")


def function_for(writer: Writer, callee: Checkpoint | WithRule) -> Value:
    if isinstance(callee, WithRule):
        return _with_rule(writer, callee)
    body = _once(writer, callee.body, partial(_function, writer, "checkpointed", callee.body))
    return writer.code.value("xp.checkpoint({0})", body)


def _once(writer: Writer, program: Subprogram, define: Callable[[], Value]) -> Value:
    """A program is defined once, however many calls and rules have it."""
    if program not in writer.functions:
        writer.functions[program] = define()
    return writer.functions[program]


def _with_rule(writer: Writer, rule: WithRule) -> Value:
    writer.limit_order(rule.highest_order)
    parts = [
        _once(writer, rule.value, partial(_function, writer, "function", rule.value)),
        _once(writer, rule.forward, partial(_forward, writer, rule)),
        _once(writer, rule.backward, partial(_backward, writer, rule)),
    ]
    if rule.tangents:
        parts.append(_once(writer, rule.tangents, partial(_tangents, writer, rule, rule.tangents)))
    return writer.code.value(f"xp.with_rule({places(len(parts))})", *parts)


def _function(writer: Writer, name: str, program: Subprogram) -> Value:
    parameters, results = _written(writer, program)
    return writer.code.closed_function(name, parameters, _packed(writer, results))


def _forward(writer: Writer, rule: WithRule) -> Value:
    code, count = writer.code, len(rule.value.results)
    parameters, results = _written(writer, rule.forward)
    pair = _packed(writer, results[:count]), code.tuple_of(results[count:])
    return code.closed_function("forward", parameters, code.tuple_of(pair))


def _backward(writer: Writer, rule: WithRule) -> Value:
    code, count = writer.code, len(rule.value.results)
    parameters, results = _written(writer, rule.backward)
    residuals, cotangents = tuple(parameters[:-count]), tuple(parameters[-count:])
    pairs = zip(results, rule.backward.results, strict=True)
    results = [_NONE if is_zero(x) else value for value, x in pairs]
    pulled = _spread(results, rule.moving, len(rule.value.parameters))
    given = [residuals, cotangents if count > 1 else cotangents[0]]
    return code.closed_function("backward", given, code.tuple_of(pulled))


def _tangents(writer: Writer, rule: WithRule, program: Subprogram) -> Value:
    code, count = writer.code, len(rule.value.parameters)
    parameters, results = _written(writer, program)
    moving = dict(zip(rule.moving, parameters[count:], strict=True))
    seeds = tuple(moving.get(at) or code.parameter("unused") for at in range(count))
    floats = [at for at, x in enumerate(rule.value.results) if x.kind == "float"]
    tangents = _spread(results, floats, len(rule.value.results))
    return code.closed_function(
        "tangents", [tuple(parameters[:count]), seeds], _packed(writer, tangents)
    )


def _written(writer: Writer, program: Subprogram) -> tuple[list[Value], list[Value]]:
    """Its parameters and its results."""
    writer.write(program.results)
    parameters = [writer.parameter("argument", x) for x in program.parameters]
    return parameters, [*map(writer.whole, program.results)]


def _packed(writer: Writer, values: Sequence[Value]) -> Value:
    return writer.code.tuple_of(values) if len(values) > 1 else values[0]


def _spread(values: Sequence[Value], positions: Sequence[int], count: int) -> list[Value]:
    """With None at the other positions."""
    given = dict(zip(positions, values, strict=True))
    return [given.get(at, _NONE) for at in range(count)]
