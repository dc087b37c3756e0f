"""Telling a unit of measure from a column's name."""

import re

_SYMBOLS = r"""
    [kcdmnµμu]?m | [kmµμu]?g | [mnµμu]?s | [mcd]?l | [kMGm]?(?:Hz|Pa|Wh?|J|V|A|N|B) | [°º]\s?[CF]?
    | deg\s?[CF]? | rad | h | hrs? | min | sec | yrs? | K | t | lbs? | oz | ft | in | mi | mph | rpm
    | k?cal | m?mol | m?bar | psi | mmHg | ppm | dB | px | bpm | pcs | USD | EUR | GBP | CHF | RUB
    | [%‰$€£¥₽] | (?:second|minute|hour|day|year|meter|metre|gram|degree|euro|dollar|pound)s
    | percent | [кмс]?[гмл] | руб\.?
"""
_UNIT = re.compile(
    rf"""[\[(].*[\])] | (?:in\s)?(?:1/)?(?:(?:{_SYMBOLS})(?:\^?-?[123²³])?(?:[/·*\s]|$))+""",
    re.VERBOSE,
)
MAX_LENGTH = 24


def is_unit(text: str) -> bool:
    """Such as kg, m/s² or anything in brackets."""
    return len(text) <= MAX_LENGTH and bool(_UNIT.fullmatch(text))
