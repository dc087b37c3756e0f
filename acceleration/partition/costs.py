"""Rough costs. They only spare compilations that cannot pay, and a race decides the rest."""

from dataclasses import dataclass

BOUNDARY_ENTRY_S = 1e-9  # an entry that passes into or out of a region, and its cotangent
MULTIPLY_ADD_S = 8e-11  # with the two more of the reverse pass, whoever computes it


@dataclass(frozen=True)
class Work:
    """What computing a value takes. A loop's is that of its body, times its steps."""

    operations: float = 1
    entries: float = 0  # computed or summed in order
    indexed: float = 0  # entries that are gathered or scattered
    multiply_adds: float = 0  # of matrix products, convolutions and factorisations

    def __add__(self, other: "Work") -> "Work":
        return Work(
            self.operations + other.operations,
            self.entries + other.entries,
            self.indexed + other.indexed,
            self.multiply_adds + other.multiply_adds,
        )

    def times(self, n: float) -> "Work":
        return Work(n * self.operations, n * self.entries, n * self.indexed, n * self.multiply_adds)


@dataclass(frozen=True)
class Prices:
    """The seconds that a unit of each kind of work adds to a value and its gradient."""

    operation_s: float
    entry_s: float
    indexed_s: float
    region_s: float = 0.0  # of calling a region's two kernels from this framework

    def seconds(self, work: Work) -> float:
        return (
            work.operations * self.operation_s
            + work.entries * self.entry_s
            + work.indexed * self.indexed_s
            + work.multiply_adds * MULTIPLY_ADD_S
        )


KERNEL = Prices(operation_s=2e-9, entry_s=2e-10, indexed_s=5e-10)
