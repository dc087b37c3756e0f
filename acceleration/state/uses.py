"""What a piece of code may read of each of its variables, from its bytecode.

`config.sizes["batch"]` reads one item of one attribute. A value that is used in any other way,
such as being passed on or kept in a variable, *escapes*: all its items may then be read, and
any attribute that some code reads of a value whose source is not known.
"""

import inspect
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from types import CodeType
from typing import NamedTuple

from gradmark.acceleration.state.tokens import Op, Token, tokens_of
from gradmark.compiler.arrays.lines import Line

LOOKUPS = frozenset(["getattr", "hasattr", "setattr", "delattr", "vars", "dir"])
_OPEN_FIRST_ARGUMENT = {"__getattribute__", "__getattr__", "__setattr__", "__reduce_ex__"}
_OPEN_ANYTHING = {"attrgetter", "methodcaller"}
_OPERANDS = (Op.CONSTANT, Op.LOCAL, Op.GLOBAL)


@dataclass(eq=False)
class Use:
    """What is read of one value."""

    attributes: dict[str, "Use"] = field(default_factory=dict)
    items: dict[Hashable, "Use"] = field(default_factory=dict)
    takes_length: bool = False
    escapes: bool = False
    is_open: bool = False  # any attribute may be read, under a name that is computed
    is_identified: bool = False  # the user's code may ask which object it is, by `is` or `id`
    line: Line | None = None

    def attribute(self, name: str, line: Line | None) -> "Use":
        return self.attributes.setdefault(name, Use(line=line))

    def item(self, key: Hashable, line: Line | None) -> "Use":
        return self.items.setdefault(key, Use(line=line))

    def add(self, other: "Use") -> None:
        self.add_attributes(other)
        for key, use in other.items.items():
            self.item(key, use.line).add(use)
        self.takes_length |= other.takes_length
        self.escapes |= other.escapes
        self.is_identified |= other.is_identified
        self.line = self.line or other.line

    def add_attributes(self, other: "Use") -> None:
        for name, use in other.attributes.items():
            self.attribute(name, use.line).add(use)
        self.is_open |= other.is_open

    def descendants(self) -> Iterator["Use"]:
        for child in (*self.attributes.values(), *self.items.values()):
            yield child
            yield from child.descendants()


ESCAPING = Use(escapes=True)
OPEN = Use(escapes=True, is_open=True)


class Subject(NamedTuple):
    """The first argument of a call such as `getattr(self.block, name)`."""

    root: Token
    attributes: list[str]


@dataclass
class Reading:
    globals: dict[str, Use] = field(default_factory=dict)
    given: dict[str, Use] = field(default_factory=dict)  # arguments, and variables of a closure
    loose: Use = field(default_factory=Use)  # of values whose source is not known
    imports: set[str] = field(default_factory=set)
    stores: dict[str, Line | None] = field(default_factory=dict)
    # By line, the lookups under a computed name. None is a subject that is itself computed.
    lookups: dict[int, list[Subject | None]] = field(default_factory=dict)


@lru_cache(maxsize=2048)
def reading_of(code: CodeType, users_file: str | None) -> Reading:
    """Its uses have lines if the code is the user's."""
    return _Reader(code, users_file).read()


class _Reader:
    def __init__(self, code: CodeType, users_file: str | None) -> None:
        self._code = code
        self._file = users_file
        self._tokens = tokens_of(code)
        self._identifying = _identifying_lines(self._tokens) if users_file else set()
        self._reading = Reading()
        self._locals: dict[str, Use] = {}
        self._rebound: set[str] = set()

    def read(self) -> Reading:
        position = 0
        while position < len(self._tokens):
            position = self._read_from(position)
        reading = self._reading
        arguments = self._arguments()
        if arguments and _OPEN_FIRST_ARGUMENT & {*self._code.co_names, *self._code.co_consts}:
            self._locals.setdefault(arguments[0], Use()).is_open = True
        if _OPEN_ANYTHING & {*self._code.co_names}:
            reading.loose.is_open = True
        for name, use in self._locals.items():
            if name in arguments or name in self._code.co_freevars:
                reading.given[name] = use
            if name in self._rebound:
                reading.loose.add_attributes(use)
        # An attribute's value may come from a property, or from an object that the call made.
        roots = [*self._locals.values(), *reading.globals.values(), reading.loose]
        below = Use()
        for root in roots:
            for use in root.descendants():
                below.add_attributes(use)
        reading.loose.add_attributes(below)
        return reading

    def _arguments(self) -> list[str]:
        named, star, stars = inspect.getargs(self._code)
        return [name for name in (*named, star, stars) if name]

    def _read_from(self, start: int) -> int:
        """Returns where to go on."""
        token, reading = self._tokens[start], self._reading
        match token.op:
            case Op.GLOBAL | Op.LOCAL:
                if token.op is Op.GLOBAL and token.argument in LOOKUPS:
                    self._note_lookup(start)
                return self._read_chain(self._root(token), start, start + 1)
            case Op.ATTRIBUTE | Op.STORE_ATTRIBUTE:
                return self._read_chain(reading.loose, start, start)
            case Op.STORE_GLOBAL | Op.STORE_LOCAL:
                self._root(token)
                if token.op is Op.STORE_LOCAL:
                    self._rebound.add(token.argument)
                if token.op is Op.STORE_GLOBAL or token.argument in self._code.co_freevars:
                    reading.stores[token.argument] = self._line(token)
            case Op.IMPORT:
                reading.imports.add(token.argument)
            case Op.MATCH_CLASS:
                reading.loose.is_open = True
        return start + 1

    def _root(self, token: Token) -> Use:
        is_global = token.op in (Op.GLOBAL, Op.STORE_GLOBAL)
        roots = self._reading.globals if is_global else self._locals
        return roots.setdefault(token.argument, Use(line=self._line(token)))

    def _read_chain(self, use: Use, start: int, position: int) -> int:
        """Follows attributes and constant keys from the value that is pushed at `start`."""
        line = self._line(self._tokens[start])
        is_namespace = False  # whether the value is the `__dict__` of what `use` describes
        has_root = position > start
        while True:
            token = self._at(position)
            key, width = self._key_at(position)
            if width:
                use = use.attribute(str(key), line) if is_namespace else use.item(key, line)
                is_namespace = False
                position += width
            elif token.op is not Op.ATTRIBUTE or is_namespace:
                break
            else:
                is_namespace = token.argument == "__dict__"
                if not is_namespace:
                    use = use.attribute(token.argument, line)
                position += 1
        before = self._at(start - 1) if has_root else Token(Op.OTHER, None, 0)
        if before.op is Op.CONSTANT and token.op is Op.CONTAINS and type(before.argument) is str:
            if is_namespace:
                use.attribute(before.argument, line)
            else:
                use.item(before.argument, line)
        elif is_namespace:
            use.is_open = True
        elif token.op is Op.STORE_ATTRIBUTE:
            use.attribute(token.argument, line)
            self._reading.stores[token.argument] = line
            return position + 1
        elif before[:2] == (Op.GLOBAL, "len") and token[:2] == (Op.CALL, 1):
            use.takes_length = True
        elif before.op is Op.GLOBAL and before.argument in LOOKUPS and self._is_named(position):
            use.attribute(token.argument, line).escapes = True
            self._reading.loose.attribute(token.argument, line).escapes = True
        else:
            use.escapes = True
            use.is_identified |= self._tokens[start].line in self._identifying
        return position

    def _key_at(self, position: int) -> tuple[Hashable, int]:
        """The key of `[key]`, `.get(key)` or `.get(key, constant)`, and its number of tokens."""
        first, second, third, fourth = (self._at(position + ahead) for ahead in range(4))
        if first.op is Op.CONSTANT and second.op is Op.SUBSCRIPT and _is_key(first.argument):
            return first.argument, 2
        is_get = first[:2] == (Op.ATTRIBUTE, "get")
        if is_get and second.op is Op.CONSTANT and _is_key(second.argument):
            if third[:2] == (Op.CALL, 1):
                return second.argument, 3
            if third.op is Op.CONSTANT and fourth[:2] == (Op.CALL, 2):
                return second.argument, 4
        return None, 0

    def _is_named(self, position: int) -> bool:
        """Whether a lookup's arguments end, from here, with a constant name and any default."""
        name, second, third = (self._at(position + ahead) for ahead in range(3))
        if name.op is not Op.CONSTANT or not isinstance(name.argument, str):
            return False
        return second[:2] == (Op.CALL, 2) or (second.op in _OPERANDS and third[:2] == (Op.CALL, 3))

    def _note_lookup(self, start: int) -> None:
        subjects = self._reading.lookups.setdefault(self._tokens[start].line, [])
        root, position, attributes = self._at(start + 1), start + 2, []
        while self._at(position).op is Op.ATTRIBUTE:
            attributes.append(self._at(position).argument)
            position += 1
        if root.op not in (Op.LOCAL, Op.GLOBAL):
            subjects.append(None)
        elif not self._is_named(position):
            # In `getattr(layers[i], name)` or `getattr(find(), name)` the subject goes on.
            following, after = self._at(position), self._at(position + 1)
            is_whole = following[:2] == (Op.CALL, 1) and self._at(start).argument in ("vars", "dir")
            is_whole |= following.op in _OPERANDS and self._starts_name(after, position)
            subjects.append(Subject(root, attributes) if is_whole else None)

    def _starts_name(self, after: Token, position: int) -> bool:
        """Whether the operand at `position` is, or begins, the second argument of a lookup."""
        is_text = isinstance(self._at(position).argument, str)
        if self._at(position).op is Op.CONSTANT and is_text and after.op in _OPERANDS:
            return True  # as in f"layer{i}"
        if after.op is Op.ATTRIBUTE:
            after = self._at(position + 2)
        elif after.op in _OPERANDS:
            return self._at(position + 2)[:2] == (Op.CALL, 3)
        return after[:2] == (Op.CALL, 2)

    def _at(self, position: int) -> Token:
        if 0 <= position < len(self._tokens):
            return self._tokens[position]
        return Token(Op.OTHER, None, 0)

    def _line(self, token: Token) -> Line | None:
        return (self._file, token.line) if self._file else None


def _identifying_lines(tokens: Sequence[Token]) -> set[int]:
    return {
        token.line
        for before, token in pairwise(tokens)
        if (token.op is Op.IS and before.op is not Op.CONSTANT) or token[:2] == (Op.GLOBAL, "id")
    }


def _is_key(value: object) -> bool:
    return type(value) in (str, int)
