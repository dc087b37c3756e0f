"""How a worker is to set its framework up."""

from dataclasses import dataclass

from gradmark.backends.traits import Backend


@dataclass(frozen=True)
class Settings:
    backend: Backend
    dtype: str = "float64"
    threads: int = 1
    keeps_threads: bool = False  # it is the user's own process, whose threads stay as they are
    reference: bool = False  # it only evaluates the function, for finite differences
    device: str = "cpu"
    dynamic: bool | None = False  # its compiler is to leave shapes open; None: once they change
    patched: bool = False  # the cell has --option patches
    whole_job: bool = False  # shapes may change, so compiling again is no fault
    compiles_around_draws: bool = False  # compiled code leaves its draws to the framework
    profiled: bool = False
    keeps_colouring: bool = False  # a sparse cell's record is to have it whole
    using: str | None = None  # the framework that the cell's function is written for
    translated_from: str | None = None  # in place of `using`, if it is given a translation
    autocast: str | None = None
    # This float64 worker is the judge of a cell of that dtype: it draws the same random numbers,
    # and has float64 wherever the function asks for a 16-bit float.
    stands_for: str | None = None

    @property
    def native(self) -> bool:
        """Whether the cell's function is a framework's own code, and takes no `xp`."""
        return self.using is not None

    @property
    def runs_xp_code(self) -> bool:
        """Whether advice may speak of `xp`. A reference is not told what its function takes."""
        return not (self.native or self.reference or self.translated_from)
