"""Annotations that tell the driver more about a parameter than its default does."""

from dataclasses import dataclass


@dataclass(frozen=True)
class OrFile:
    """`Annotated[Literal[...], OrFile()]` also accepts a file's path.

    With a file, the parameters in `unsets` are None unless the user gives them.
    """

    unsets: tuple[str, ...] = ()
