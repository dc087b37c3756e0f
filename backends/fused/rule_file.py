"""The file that `bench derive` writes: a loss's kernels, and all that they need besides Numba."""

from importlib import resources

from gradmark.backends import fused
from gradmark.backends.fused import fixed_lengths
from gradmark.backends.fused.entry_points import Interface, entry_points, literal
from gradmark.compiler.arrays import tensors
from gradmark.compiler.compiling import Generated
from gradmark.compiler.loops.program import ROUTINES, Instruction, Program, functions, statements
from gradmark.compiler.targets import library
from gradmark.problems.inputs.values import InputValues

MAX_CAPTURED = 100_000  # numbers
_DOCSTRING = """\
\"\"\"Written by `bench derive`: a fused kernel for the value and the gradient of one loss.

`value_and_grad(**inputs)` takes the loss's inputs by name. Their lengths may change from call to
call, where the loss's code allows it. Inputs that it was not made for raise a ValueError.

The first call compiles: it runs `main` below once, whose loops and arithmetic build machine code
with Numba's llvmlite. NUMBA_NUM_THREADS limits the threads.{}
\"\"\"
"""
_ABOUT_SCIPY = "\nIt also needs SciPy, for its BLAS and LAPACK."
_ABOUT_THE_WRAPPER = "\n`loss(**inputs)` is the same loss for {}, which can differentiate it once."
_TORCH = """
class Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx, *tensors):
        value, *ctx.gradients = kernel()(*(each.detach().numpy() for each in tensors))
        return torch.from_numpy(value)

    @staticmethod
    def backward(ctx, cotangent):
        if torch.is_grad_enabled():
            raise RuntimeError("this rule has no second derivative: leave out create_graph")
        pulled = [cotangent.reshape(()) * torch.from_numpy(each) for each in ctx.gradients]
        return *pulled, *[None] * (len(ctx.needs_input_grad) - VARIABLES)


@torch.compiler.disable
def loss(**inputs):
    tensors = [
        each if torch.is_tensor(each) else torch.from_numpy(np.array(each, copy=None, order="C"))
        for each in arrays_of(inputs, check_array)
    ]
    if torch.is_grad_enabled() and any(each.requires_grad for each in tensors[VARIABLES:]):
        raise ValueError(NO_GRADIENT)
    return Fused.apply(*tensors)
"""
_JAX = """
def called_back(*arrays):
    dtype = jax.dtypes.canonicalize_dtype(DTYPE)

    def in_dtype(*arrays):
        value, *gradients = kernel()(*arrays)
        return as_floats(value, dtype), [as_floats(each, dtype) for each in gradients]

    shapes = [jax.ShapeDtypeStruct(each.shape, dtype) for each in arrays[:VARIABLES]]
    results = jax.ShapeDtypeStruct(VALUE_SHAPE, dtype), shapes
    return jax.pure_callback(in_dtype, results, *arrays, vmap_method="sequential")


@jax.custom_vjp
def fused(variables, data):
    return called_back(*variables, *data)[0]


def forward(variables, data):
    if any(each.perturbed for each in data):
        raise ValueError(NO_GRADIENT)
    return called_back(*(each.value for each in (*variables, *data)))


def backward(gradients, cotangent):
    if isinstance(cotangent, jax.custom_derivatives.SymbolicZero):
        return None, None
    return [cotangent.reshape(()) * each for each in gradients], None


fused.defvjp(forward, backward, symbolic_zeros=True)


def check_jax_array(path, value, dtype, is_exact):
    # Without x64, JAX has only 32 bits for what was derived with 64.
    narrowed = jax.dtypes.canonicalize_dtype(dtype).name
    if is_exact and narrowed != dtype == "float64":
        raise ValueError("the loss differs in float32: enable x64, or derive with --dtype float32")
    is_narrowed = hasattr(value, "dtype") and value.dtype == narrowed
    check_array(path, value, narrowed if is_narrowed else dtype, is_exact)


def loss(**inputs):
    arrays = [jax.numpy.asarray(each) for each in arrays_of(inputs, check_jax_array)]
    dtype = jax.dtypes.canonicalize_dtype(DTYPE)
    return fused([each.astype(dtype) for each in arrays[:VARIABLES]], arrays[VARIABLES:])
"""
_WRAPPERS = {"torch": ("PyTorch", _TORCH), "jax": ("JAX", _JAX)}


def rule_file(generated: Generated, point: InputValues, interface: Interface, target: str) -> str:
    """`target` is numpy, torch or jax."""
    program = generated.loops
    if sum(each.size for each in program.constants) > MAX_CAPTURED:
        tensors.refuse("so large an array into a file, unless it is one of the inputs")
    captured = [
        f"np.array({literal(it.tolist())}, {it.dtype.name!r}).reshape({it.shape})"
        for it in program.constants
    ]
    parts = [f"CONSTANTS = [{', '.join(captured)}]"] if captured else []
    parts += [entry_points(generated, point, interface, target), generated.source]
    checks = resources.files(fused).joinpath("input_checks.py").read_text("utf-8")
    imports, bodies = library.pasted([checks, *library.runtime_sources()])
    remarks = _ABOUT_SCIPY if _needs_scipy(program) else ""
    if target in _WRAPPERS:
        title, wrapper = _WRAPPERS[target]
        refusal = (
            f"this rule has a gradient only for {', '.join(point.wrt)}: add the other input to wrt"
        )
        constants = f"VARIABLES = {len(point.variables)}\nNO_GRADIENT = {refusal!a}"
        if target == "jax":
            constants += f"\nVALUE_SHAPE = {program.outputs[0].shape}\nDTYPE = {generated.dtype!a}"
        parts += [constants, wrapper]
        imports.append(f"import {target}")
        remarks += _ABOUT_THE_WRAPPER.format(title)
    remarks += fixed_lengths.remark(generated, [*point.inputs])
    head = _DOCSTRING.format(remarks) + "\n" + "\n".join(imports)
    pieces = [head, *parts, "# All that follows is the same for every loss.", *bodies]
    return "\n\n\n".join(each.strip() for each in pieces) + "\n"


def _needs_scipy(program: Program) -> bool:
    everything = (each for it in functions(program.main) for each in statements(it.body))
    return any(isinstance(each, Instruction) and each.op in ROUTINES for each in everything)
