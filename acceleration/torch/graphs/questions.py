"""What Python may ask of a tensor apart from another tensor, by the names of the functions."""

# The answer is the same in each run that has the same kinds of inputs. Each call notes `no_grad`.
SETTLED = frozenset(
    """
    _set_grad_enabled device dtype element_size get_device is_complex is_cpu is_cuda
    is_floating_point is_inference is_leaf is_meta is_mps is_nested is_quantized is_sparse itemsize
    layout requires_grad result_type
    """.split()
)
# The answer can depend on numbers, as the shape of `x[mask]` does, and so is checked in each run.
OF_SHAPE = frozenset(
    "__len__ dim is_contiguous ndim ndimension nelement numel shape size stride".split()
)

NEEDS_NUMBERS = "it reads a tensor's numbers, as .item() and .numpy() do"
# These are refused before they can leave a mark. Each has the reason.
UNRECORDED = {
    **dict.fromkeys("__array__ __dlpack__ __format__ __repr__ numpy".split(), NEEDS_NUMBERS),
    **dict.fromkeys(
        "apply_ data_ptr map2_ map_ share_memory_ storage untyped_storage".split(),
        "it uses a tensor's memory",
    ),
    **dict.fromkeys(
        "backward grad grad_fn requires_grad_".split(), "it takes or reads a gradient of its own"
    ),
    **dict.fromkeys(
        "register_hook register_post_accumulate_grad_hook retain_grad".split(),
        "it has a hook on a gradient",
    ),
    **dict.fromkeys("__delete__ __set__ detach_".split(), "it sets an attribute of a tensor"),
}
