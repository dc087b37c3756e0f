"""The user's line that each line of a translation was printed for. It imports nothing."""

from collections.abc import Mapping

Frame = tuple[str, int]  # a file, and a line's number in it

_origins: dict[Frame, Frame] = {}  # of every translation in this process


def register(file: str, lines: Mapping[int, Frame]) -> None:
    _origins.update({(file, number): origin for number, origin in lines.items()})


def original_frame(frame: Frame) -> Frame:
    """Any frame but a translation's is returned as it is."""
    return _origins.get(frame, frame)
