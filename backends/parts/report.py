"""What a framework and its compiler have to say of the calls so far."""

from gradmark.diagnostics import Diagnostic


class Report:
    def compile_seconds(self) -> float | None:
        """All that has been spent on compiling, if the framework can tell."""
        return None

    def generated_source(self) -> str | None:
        """Of the first function that was compiled, if the backend writes code of its own."""
        return None

    def held_bytes(self) -> int:
        """What the last call worked in that was allocated before it, where no meter sees it."""
        return 0

    def remarks(self) -> list[Diagnostic]:
        """Notes for the cell. Raises UnsupportedError if the calls belie the backend."""
        return []

    def patches(self, is_native: bool) -> dict[str, Diagnostic]:
        """By name, a note on each change of gradmark's to the framework that the calls needed.

        `is_native` says that the code was not written with `xp`.
        """
        return {}
