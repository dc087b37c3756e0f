"""The source of a derived file's `loss`, for PyTorch and for JAX.

It follows the file's VARIABLES (how many arrays have a gradient), DTYPE and NO_GRADIENT.
"""

from typing import NamedTuple

_TORCH = """
class Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx, dtype, *tensors):
        value, *ctx.gradients = call_kernel(kernel(), tensors)
        return value if value.dtype is dtype else value.to(dtype)

    @staticmethod
    def backward(ctx, cotangent):
        if torch.is_grad_enabled():
            raise RuntimeError("this rule has no second derivative: leave out create_graph")
        scale, are_needed = cotangent.reshape(()), ctx.needs_input_grad[1:]
        pulled = [None for _ in are_needed]
        for at, gradient in enumerate(ctx.gradients):
            if are_needed[at]:
                pulled[at] = gradient * scale  # which autograd casts to its input's dtype
        return None, *pulled


def as_tensor(array):
    if isinstance(array, torch.Tensor):
        return array
    return torch.from_numpy(np.require(array, requirements=["C", "W"]))


@torch.compiler.disable
def loss(**inputs):
    arrays = arrays_of(inputs, check_array)
    tensors = [*map(as_tensor, arrays)]
    if torch.is_grad_enabled() and any(each.requires_grad for each in tensors[VARIABLES:]):
        raise ValueError(NO_GRADIENT)
    dtype = getattr(torch, widest_float(arrays, DTYPE))
    return Fused.apply(dtype, *tensors)
"""
_JAX = """
@cache
def kernel_for(dtypes):
    return kernel().reading(dtypes)


@jax.custom_jvp
def value_and_gradients(*arrays):
    return call_kernel(kernel_for(tuple(each.dtype for each in arrays)), arrays)


@value_and_gradients.defjvp
def second_derivative(arrays, tangents):
    raise ValueError("this rule has no second derivative: take that of the loss itself")


@jax.custom_jvp
def fused(*arrays):
    return value_and_gradients(*arrays)[0]


@partial(fused.defjvp, symbolic_zeros=True)
def first_derivative(arrays, tangents):
    moving = {
        at: tangent
        for at, tangent in enumerate(tangents)
        if not isinstance(tangent, jax.custom_derivatives.SymbolicZero)
        and tangent.dtype != jax.dtypes.float0
    }
    if any(at >= VARIABLES for at in moving):
        raise ValueError(NO_GRADIENT)
    value, *gradients = value_and_gradients(*arrays)
    slopes = [(gradients[at] * tangent).sum() for at, tangent in moving.items()]
    return value, sum(slopes, jax.numpy.zeros_like(value))


@jax.jit
def loss_of_arrays(arrays):
    dtype = jax.dtypes.canonicalize_dtype(DTYPE)
    value = fused(*(each.astype(dtype) for each in arrays[:VARIABLES]), *arrays[VARIABLES:])
    return value.astype(widest_float([each for each in arrays if not each.weak_type], dtype.name))


def check_jax_array(path, value, dtype, is_exact):
    # Without x64, JAX has only 32 bits for what was derived with 64.
    narrowed = jax.dtypes.canonicalize_dtype(dtype).name
    if is_exact and narrowed != dtype == "float64":
        raise ValueError("the loss differs in float32: enable x64, or derive with --dtype float32")
    is_narrowed = hasattr(value, "dtype") and value.dtype == narrowed
    check_array(path, value, narrowed if is_narrowed else dtype, is_exact)
    if isinstance(value, np.ndarray) and value.dtype.kind in "iu":  # or JAX would wrap them round
        check_array(path, value, narrowed, False)


def loss(**inputs):
    arrays = arrays_of(inputs, check_jax_array)
    arrays = [it if isinstance(it, jax.Array) else jax.numpy.asarray(it) for it in arrays]
    return loss_of_arrays(arrays)
"""


class Wrapper(NamedTuple):
    framework: str  # as the file's docstring names it
    source: str


WRAPPERS = {"torch": Wrapper("PyTorch", _TORCH), "jax": Wrapper("JAX", _JAX)}
