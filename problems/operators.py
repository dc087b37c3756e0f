"""The operators: what can be asked of a problem's function."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Operator:
    name: str
    noun: str  # what its derivative is called
    seed: Literal["tangent", "cotangent"] | None = None  # the vector that it multiplies
    order: int = 1
    needs_scalar: bool = False
    instead: str | None = None  # for a whole matrix, the operators that never form it

    @property
    def is_workload(self) -> bool:
        return self.name == "workload"

    @property
    def is_step(self) -> bool:
        return self.name == "step"

    @property
    def is_per_example(self) -> bool:
        return self.name == "per-example"

    @property
    def can_be_sparse(self) -> bool:
        return self.is_matrix and not self.is_per_example

    @property
    def called(self) -> str:
        """The operator of a single call. A workload calls the gradient, many times."""
        return "gradient" if self.is_workload else self.name

    @property
    def is_matrix(self) -> bool:
        return self.instead is not None


OPERATORS = {
    each.name: each
    for each in (
        Operator("value", "value", order=0),
        Operator("gradient", "gradient", needs_scalar=True),
        Operator("jvp", "Jacobian-vector product", "tangent"),
        Operator("vjp", "vector-Jacobian product", "cotangent"),
        Operator("pullback", "pullback", "cotangent"),
        Operator("jacobian", "Jacobian", instead="jvp or vjp"),
        Operator("hvp", "Hessian-vector product", "tangent", order=2, needs_scalar=True),
        Operator("hessian", "Hessian", order=2, needs_scalar=True, instead="hvp"),
        Operator("per-example", "gradient of each example", instead="gradient"),
        Operator("workload", "gradient", needs_scalar=True),
        Operator("step", "new state", order=0),
    )
}

# The ways to a second derivative, outer mode first.
ORDERS = ("forward-over-reverse", "reverse-over-reverse", "reverse-over-forward")
# The ways to a gradient for each example.
BATCHINGS = ("loop", "vmap", "chunks")
