"""A loop program as readable Python. Running it builds the same machine code as `machine_code.py`.

It calls the runtime's functions by their bare names, and `library.py` gives those as text.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradmark.compiler.arrays.operations import OPERATIONS
from gradmark.compiler.loops.program import (
    Array,
    Block,
    For,
    Function,
    Instruction,
    Parameter,
    Program,
    Value,
    Variable,
    While,
    complaints,
    functions,
    leaves,
    statements,
)
from gradmark.compiler.targets.library import library_names
from gradmark.compiler.targets.padding import padded

MAX_NAME_LENGTH = 24
MAX_NESTED = 48  # characters of an expression that may stand inside another
INDENT = "    "
_ATOM, _UNARY, _COMPARISON = 9, 7, 2
_PRECEDENCE = {"*": 6, "/": 6, "+": 5, "-": 5, "&": 4, "|": 3}
_PREFIXES = {"negative": "-", "logical_not": "~"}
_RENAMED = {"absolute": "abs", "select": "where"}
_IDENTITIES = ("stop_gradient", "ruled")
# Those that neither touch memory nor fail, besides the element-wise ones, so that they may move.
_PURE = {*"convert spread resize lane_numbers first_lanes fold total largest smallest".split()}
_READS = {"load", "read"}
_OPTIONAL_COUNT = {"load", "store", "add_to", "lane_numbers"}


class Text(NamedTuple):
    code: str
    precedence: int = _ATOM
    reads: bool = False  # whether it has a load or a read in it

    def within(self, precedence: int) -> str:
        return self.code if self.precedence >= precedence else f"({self.code})"


def source_of(program: Program, paths: Sequence[str]) -> str:
    """It defines `kernel()`, which gives what `bind` would. That needs the list `CONSTANTS`."""
    program, namer = padded(program), _Namer()
    names: dict[Any, str] = {}
    for parameter, path in zip(program.inputs, paths, strict=True):
        names[parameter.array] = namer.for_the_user(path)
    for function in functions(program.main):
        names[function] = namer.fresh(function.name)
    parts = [_FunctionWriter(each, names, namer).text() for each in functions(program.main)]

    def ports(paths: Sequence[str], parameters: Sequence[Parameter]) -> list[str]:
        pairs = zip(paths, parameters, strict=True)
        return [
            f"Port({_text(path)}, {_dtype(it.array.dtype)}, {it.shape!a})" for path, it in pairs
        ]

    scalars = program.main.parameters[len(program.main.parameters) - len(program.scalars) :]
    constants = program.main.parameters[len(paths) :][: len(program.constants)]
    lists = {
        "inputs": ports(paths, program.inputs),
        "constants": [
            f"np.asarray(CONSTANTS[{at}], {_dtype(it.dtype)})" for at, it in enumerate(constants)
        ],
        "outputs": ports([each.array.name for each in program.outputs], program.outputs),
        "scalars": [
            f"({_dtype(each.dtype)}, {_text(formula)})"
            for each, formula in zip(scalars, program.scalars, strict=True)
        ],
        "requirements": [*map(_text, program.requirements)],
        "complaints": [*map(_text, complaints(program))],
    }
    lines = [f"{names[program.main]},"]
    for keyword, items in lists.items():
        if len(items) < 2:
            lines.append(f"{keyword}=[{''.join(items)}],")
        else:
            lines += [f"{keyword}=[", *(f"{INDENT}{each}," for each in items), "],"]
    lines.append(f"may_contract={bool(program.may_contract)},")
    body = ["return Kernel(", *(INDENT + each for each in lines), ")"]
    parts.append("\n".join(["@cache", "def kernel():", *(INDENT + each for each in body)]))
    return "\n\n\n".join(parts) + "\n"


def _text(text: str) -> str:
    return ascii(str.__str__(text))  # a subclass could print as anything


def _dtype(dtype: Any) -> str:
    return f"np.{np.dtype(dtype).name}"


def _number(number: Any) -> str:
    if not isinstance(number, np.floating):
        return str(number.item() if isinstance(number, np.generic) else number)
    if not math.isfinite(number):
        return str(float(number)).replace("inf", "np.inf").replace("nan", "np.nan")
    short = float(np.format_float_scientific(number))  # unlike str, it heeds no print options
    return repr(short if number.dtype.type(short) == number else float(number))


class _Namer:
    """Its names differ from each other, from keywords, and from all else in a derived file."""

    def __init__(self, taken: Sequence[str] = ()) -> None:
        self.taken, self._counts = {*taken}, Counter[str]()

    def for_the_user(self, path: str) -> str:
        """It ends in `_`, as no keyword and no name of ours does."""
        name = f"{_words(path)}_"
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name

    def fresh(self, wanted: str) -> str:
        name = stem = _words(wanted)
        while name in self.taken or name in library_names():
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self.taken.add(name)
        return name


def _words(text: str) -> str:
    words = "_".join(re.findall(r"[A-Za-z0-9]+", text))[-MAX_NAME_LENGTH:]
    return words if words[:1].isalpha() else f"input_{words}".rstrip("_")


class _FunctionWriter:
    """A value that is used once, in its own block, is written where it is used if it is short."""

    def __init__(self, function: Function, names: dict[Any, str], namer: _Namer) -> None:
        self._function = function
        self._names: dict[Any, str] = dict(names)
        self._namer = _Namer([*namer.taken])
        self._uses = Counter(
            operand
            for statement in statements(function.body)
            for operand in _operands_of(statement)
            if isinstance(operand, Value)
        )
        self._waiting: dict[Value, Text] = {}

    def text(self) -> str:
        parameters = ", ".join(map(self._name, self._function.parameters))
        head = f"def {self._names[self._function]}({parameters}):"
        return "\n".join([head, *self._block(self._function.body)])

    def _name(self, holder: Value | Variable | Array) -> str:
        if holder not in self._names:
            self._names[holder] = self._namer.fresh(holder.name)
        return self._names[holder]

    def _block(self, block: Block) -> list[str]:
        lines = [line for statement in block for line in self._statement(statement)]
        return [INDENT + line for line in [*lines, *self._settle()] or ["pass"]]

    def _settle(self, only_reads: bool = False) -> list[str]:
        """Give names to the expressions that wait for their use."""
        due = [value for value, text in self._waiting.items() if text.reads or not only_reads]
        return [f"{self._name(value)} = {self._waiting.pop(value).code}" for value in due]

    def _statement(self, statement: Instruction | For | While) -> Iterator[str]:
        if isinstance(statement, For):
            bounds = [statement.start, statement.stop, statement.step]
            codes = [self._operand(each).code for each in bounds[: 2 if statement.step == 1 else 3]]
            yield from self._settle()
            yield f"for {self._name(statement.counter)} in loop({', '.join(codes)}):"
            yield from self._block(statement.body)
        elif isinstance(statement, While):
            yield from self._settle()
            stop = self._namer.fresh("stop_unless")
            yield f"with repeat() as {stop}:"
            yield from self._block([*statement.head, Instruction(stop, (statement.test,))])
            yield from self._block(statement.body)
        else:
            yield from self._instruction(statement)

    def _instruction(self, instruction: Instruction) -> Iterator[str]:
        op, results = instruction.op, instruction.results
        is_element_wise = op in OPERATIONS and op != "position"
        text = self._element_wise(instruction) if is_element_wise else self._call(instruction)
        if is_element_wise or op in _PURE or op in _READS:
            [result] = results
            assert isinstance(result, Value)
            if self._uses[result] == 1 and len(text.code) <= MAX_NESTED:
                self._waiting[result] = text
                return
        elif op not in ("gather", "position", "variable", "allocate"):  # these write nothing
            yield from self._settle(only_reads=True)
        targets = ", ".join(map(self._name, results))
        if op == "gather" and len(results) == 1:
            targets = f"[{targets}]"
        yield f"{targets} = {text.code}" if results else text.code

    def _operand(self, operand: Any) -> Text:
        if isinstance(operand, Value) and operand in self._waiting:
            return self._waiting.pop(operand)
        if isinstance(operand, Value | Variable | Array | Function):
            return Text(self._names[operand])
        if isinstance(operand, tuple):
            parts = [*map(self._operand, operand)]
            return Text(f"[{', '.join(it.code for it in parts)}]")
        if isinstance(operand, np.dtype):
            return Text(_dtype(operand))
        if isinstance(operand, np.generic) and operand.dtype != np.int64:
            return Text(f"{_dtype(operand.dtype)}({_number(operand)})")
        return Text(_text(operand) if isinstance(operand, str) else _number(operand))

    def _call(self, instruction: Instruction) -> Text:
        op, operands = instruction.op, [*instruction.operands]
        if op in _OPTIONAL_COUNT and operands[-1] is None:
            operands.pop()
        if op == "load" and instruction.operands[2] == 0:
            operands = operands[:2]
        texts = [*map(self._operand, operands)]
        reads = op in _READS or any(each.reads for each in texts)
        return Text(f"{op}({', '.join(each.code for each in texts)})", _ATOM, reads)

    def _element_wise(self, instruction: Instruction) -> Text:
        op, operands = instruction.op, instruction.operands
        symbol = OPERATIONS[op].symbol
        # Beside a value, a Python number takes that value's dtype.
        peers = operands[1:] if op in ("where", "select") else operands
        may_be_bare = bool(symbol) or op in ("where", "select", "maximum", "minimum")
        may_be_bare = may_be_bare and any(isinstance(each, Value) for each in peers)
        texts = []
        for operand in operands:
            if isinstance(operand, Value):
                texts.append(self._operand(operand))
            elif may_be_bare and not isinstance(operand, np.bool):
                texts.append(Text(_number(operand), _UNARY))
            else:
                dtype = np.asarray(operand).dtype
                texts.append(Text(f"constant({_number(operand)}, {_dtype(dtype)})"))
        reads = any(each.reads for each in texts)
        if op in _IDENTITIES:
            return texts[0]
        if op in _PREFIXES:
            return Text(_PREFIXES[op] + texts[0].within(_ATOM), _UNARY, reads)
        if symbol:
            level = _PRECEDENCE.get(symbol, _COMPARISON)
            left = texts[0].within(level + 1 if level == _COMPARISON else level)
            return Text(f"{left} {symbol} {texts[1].within(level + 1)}", level, reads)
        code = f"{_RENAMED.get(op, op)}({', '.join(each.code for each in texts)})"
        if OPERATIONS[op].gives == "float":
            code = f"convert({code}, {_dtype(instruction.results[0].dtype)})"
        return Text(code, _ATOM, reads)


def _operands_of(statement: Instruction | For | While) -> Iterator[Any]:
    if isinstance(statement, Instruction):
        yield from leaves(statement.operands)
    elif isinstance(statement, For):
        yield from (statement.start, statement.stop)
    else:
        yield statement.test
