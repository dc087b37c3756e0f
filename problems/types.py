"""Names for what a problem's functions take. Four frameworks share no array type."""

from typing import Any

Array = Any
Namespace = Any
