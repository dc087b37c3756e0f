"""The forms in which a message may quote a secret."""

import re
from collections.abc import Iterator

_TOKEN_CHARACTER = r"[\w+/=.-]"
_TOKEN = re.compile(rf"(?=.*\d)(?=.*[a-zA-Z])(?![/.]){_TOKEN_CHARACTER}{{8,}}")
_END_LENGTH = 12  # so much of either end tells a token that a message has cut short


def quotations(value: str) -> Iterator[str]:
    """Patterns for a value as a message may hold it: whole, escaped, or one token of it."""
    yield from map(re.escape, (value, repr(value)[1:-1]))
    for token in filter(_TOKEN.fullmatch, value.split()):
        yield re.escape(token)
        if len(token) > 2 * _END_LENGTH and token.count("/") < len(token) / 16:  # and is no path
            start, end = re.escape(token[:_END_LENGTH]), re.escape(token[-_END_LENGTH:])
            yield f"{start}{_TOKEN_CHARACTER}*"
            yield f"(?<!{_TOKEN_CHARACTER}){_TOKEN_CHARACTER}*{end}"
