"""The operators, built from an adapter's primitives."""

from collections.abc import Callable, Mapping
from typing import Any

from gradmark.backends.adapter import Adapter
from gradmark.backends.operators import passes, per_example, products, rules, step
from gradmark.backends.operators.operation import Operation, Task
from gradmark.problems.definition import Implementation, Inputs
from gradmark.problems.inputs.values import InputValues
from gradmark.problems.operators import OPERATORS

_REVERSE: dict[str, type[Operation]] = {
    "gradient": products.Gradient,
    "jvp": products.ReverseJvp,
    "vjp": products.Vjp,
    "pullback": products.Pullback,
    "jacobian": passes.JacobianRows,
    "hvp": products.Hvp,
    "hessian": passes.HessianRows,
    "per-example": per_example.PerExample,
}
_FORWARD: dict[str, type[Operation]] = _REVERSE | {
    "gradient": passes.ForwardGradient,
    "jvp": products.Jvp,
    "vjp": passes.ForwardGradient,
    "jacobian": passes.JacobianColumns,
}


def make_operation(
    adapter: Adapter,
    implementation: Implementation,
    point: InputValues,
    op: str,
    options: Mapping[str, Any] | None = None,
    make_inputs: Callable[[], Inputs] | None = None,
    sparsity: Implementation | None = None,
) -> Operation:
    task = Task(implementation, OPERATORS[op], options or {}, make_inputs, sparsity)
    if op == "step":
        return step.Step(adapter, task, point)
    if op == "value":
        kind = per_example.ExampleLosses if point.batch else rules.Value
        return kind(adapter, task, point)
    if implementation.kind == "rule":
        return rules.Rule(adapter, task, point)
    if task.options.get("sparse"):
        from gradmark.backends.operators.sparse import SparseMatrix  # it imports SciPy

        return SparseMatrix(adapter, task, point)
    kinds = _FORWARD if adapter.settings.backend.mode == "forward" else _REVERSE
    return kinds[op](adapter, task, point)
