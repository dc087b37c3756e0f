"""What an accelerated function does when `torch.compile` traces it.

Dynamo cannot follow our guards, so the graph is broken and the call runs as it does anywhere.
Where a graph must be whole, Dynamo gets the original.
"""

from collections.abc import Callable
from typing import Any

from torch._compile import _disable_dynamo  # unlike the public one, it imports Dynamo only if used


def may_break_the_graph() -> bool:
    from torch._dynamo.symbolic_convert import InstructionTranslator

    tracer = InstructionTranslator.current_tx()
    return not (tracer.one_graph or tracer.export or getattr(tracer, "error_on_graph_break", False))


# This is what `torch.compiler.assume_constant_result` does, after importing Dynamo.
vars(may_break_the_graph)["_dynamo_marked_constant"] = True


@_disable_dynamo
def outside_the_graph(f: Callable[..., Any], *args: Any) -> Any:
    return f(*args)
