"""Bytecode in a few words that mean the same in every version of Python."""

import dis
from collections.abc import Iterator
from enum import Enum, auto
from types import CodeType
from typing import Any, NamedTuple


class Op(Enum):
    GLOBAL = auto()
    LOCAL = auto()
    CONSTANT = auto()
    ATTRIBUTE = auto()
    SUBSCRIPT = auto()
    CONTAINS = auto()
    IS = auto()
    CALL = auto()
    IMPORT = auto()
    MATCH_CLASS = auto()
    STORE_GLOBAL = auto()
    STORE_LOCAL = auto()
    STORE_ATTRIBUTE = auto()
    OTHER = auto()  # may do anything with the values before it


class Token(NamedTuple):
    op: Op
    argument: Any
    line: int


_MEANINGS = {
    **dict.fromkeys("CACHE EXTENDED_ARG NOP NOT_TAKEN PRECALL PUSH_NULL RESUME".split(), ()),
    **dict.fromkeys(["LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT"], (Op.CONSTANT,)),
    **dict.fromkeys(["LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"], (Op.ATTRIBUTE,)),
    **dict.fromkeys(["LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"], (Op.GLOBAL, Op.OTHER)),
    **dict.fromkeys(["LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"], (Op.LOCAL,)),
    **dict.fromkeys(["STORE_GLOBAL", "DELETE_GLOBAL"], (Op.STORE_GLOBAL,)),
    **dict.fromkeys(["STORE_ATTR", "DELETE_ATTR"], (Op.STORE_ATTRIBUTE,)),
    **dict.fromkeys(["STORE_DEREF", "DELETE_DEREF"], (Op.STORE_LOCAL,)),
    "LOAD_GLOBAL": (Op.GLOBAL,),
    "BINARY_SUBSCR": (Op.SUBSCRIPT,),
    "CONTAINS_OP": (Op.CONTAINS,),
    "IS_OP": (Op.IS,),
    "CALL": (Op.CALL,),
    "IMPORT_NAME": (Op.IMPORT,),
    "IMPORT_FROM": (Op.OTHER, Op.ATTRIBUTE),
    "MATCH_CLASS": (Op.MATCH_CLASS,),
}


def tokens_of(code: CodeType) -> list[Token]:
    """Where two branches meet there is an OTHER, so neighbours always run one after the other."""
    tokens = []
    for instruction in dis.get_instructions(code):
        line = (instruction.positions and instruction.positions.lineno) or code.co_firstlineno
        if instruction.is_jump_target:
            tokens.append(Token(Op.OTHER, None, line))
        tokens += [Token(op, argument, line) for op, argument in _meaning(instruction)]
    return tokens


def _meaning(instruction: dis.Instruction) -> Iterator[tuple[Op, Any]]:
    name, argument = instruction.opname, instruction.argval
    if "_FAST" in name:  # one instruction may do two things, as STORE_FAST_LOAD_FAST does
        verbs = [word for word in name.split("_") if word in ("LOAD", "STORE", "DELETE")]
        variables = argument if isinstance(argument, tuple) else (argument,)
        for verb, variable in zip(verbs, variables, strict=True):
            yield (Op.LOCAL if verb == "LOAD" else Op.STORE_LOCAL), variable
    elif name == "BINARY_OP" and instruction.argrepr == "[]":
        yield Op.SUBSCRIPT, None
    else:
        for op in _MEANINGS.get(name, (Op.OTHER,)):
            yield op, argument
