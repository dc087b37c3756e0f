"""Runs Enzyme's passes on a derivative, as JAX lowers it, and hands XLA the result.

`enzyme_jax_ir` runs the same passes. But it drops stops and custom rules, makes the value and the
gradient in two modules, and has XLA compile the plain function only to learn which arguments it
uses. So a module with Enzyme's `autodiff` operation is given to the passes directly.
"""

import re
from functools import partial
from typing import Any

import jax
from enzyme_ad.jax import enzyme_call, full_optimization_pass_pipeline
from jax.interpreters import mlir
from jaxlib.mlir.dialects import func

from gradmark.backends.enzyme import locations, preparing
from gradmark.backends.enzyme.operations import Derivative, renew_stops, request_p
from gradmark.backends.errors import UnsupportedError
from gradmark.diagnostics import Diagnostic

_FAULTY_REWRITES = [
    "add_pad_pad_to_concat",  # aborts the process on the derivative of a slice with a step
    # These make a reduction of x[0] * x[1] and its like, whose gradient fails at a zero or a tie.
    *(f"{name}_reduce_slice_fusion" for name in ("mul", "max", "min")),
]
_PASSES = ",".join(
    [
        full_optimization_pass_pipeline(excluded_passes=_FAULTY_REWRITES),
        "tensor-empty-raise",
        "drop-unsupported-attributes",
    ]
)
_NO_DERIVATIVE = re.compile(r'could not compute the \w+ for this operation[^"]*"([\w.]+)"')
MAX_MESSAGE_LENGTH = 200  # the rest is a listing of the operation


def lower(context: Any, *operands: Any, derivative: Derivative, is_profiled: bool) -> Any:
    prepared = preparing.prepare(derivative)
    request = jax.jit(partial(request_p.bind, derivative=prepared), keep_unused=True)
    with jax.enable_x64():  # Enzyme aborts on a scan whose counter has 32 bits
        source = request.lower(*context.avals_in).as_text(debug_info=True)
    outer, module = context.module_context, mlir.ir.Module.parse(_run_passes(source))
    renew_stops(module, derivative.is_inner)
    if is_profiled:
        locations.flatten(module)
    name = mlir.merge_mlir_modules(outer.module, "enzyme", module, outer.symbol_table)
    types = [mlir.aval_to_ir_type(outer, it) for it in context.avals_out]
    return func.CallOp(types, name, list(operands)).results


def _run_passes(source: str) -> str:
    result: str
    try:
        _, result = enzyme_call.run_pass_pipeline([], source, _PASSES)
    except ValueError as error:
        if lacking := _NO_DERIVATIVE.search(str(error)):
            reason = Diagnostic("enzyme-has-no-derivative", operation=lacking[1])
            raise UnsupportedError(reason) from error
        complaints = str(error).rpartition("Pipeline failed:")[2].strip()
        message = complaints.partition("\n")[0][:MAX_MESSAGE_LENGTH].rstrip(": ")
        reason = Diagnostic("enzyme-passes-failed", message=message)
        raise UnsupportedError(reason) from error
    return result
