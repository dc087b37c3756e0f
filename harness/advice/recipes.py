"""Each framework's spelling of a change. `how.Code.fields` fills in the braces."""

from gradmark.advice.experiments import Experiment
from gradmark.results.record.cell import Cell

_IF_FLOAT = 'lambda a: a.astype("{dtype}") if "float" in str(getattr(a, "dtype", "")) else a'
# By the kind of argument; NAME stands for its name.
CASTS = {
    "jax": {
        "first": 'jax.config.update("jax_enable_x64", False)',
        "floats": 'NAME = jax.numpy.asarray(NAME, "{dtype}")',
        **dict.fromkeys(["tree", "module"], f"NAME = jax.tree.map({_IF_FLOAT}, NAME)"),
    },
    "torch": {
        "first": "torch.set_default_dtype(torch.{dtype})",
        "floats": "NAME = NAME.detach().to(torch.{dtype}).requires_grad_(NAME.requires_grad)",
        "module": "NAME = NAME.to(torch.{dtype})",
        "tree": "NAME = torch.utils._pytree.tree_map_only(\n"
        "    torch.DoubleTensor, lambda a: a.detach().float().requires_grad_(a.requires_grad),\n"
        "    NAME)",
    },
    "autograd": {
        "first": "",
        "floats": 'NAME = numpy.asarray(NAME, "{dtype}")',
        "tree": "# and likewise each float array of NAME",
    },
}

_LIBRARIES = {"jax": "jax", "torch": "torch.func"}
_DERIVATIVES = {  # with LIB for one of those
    "value": "{f}",
    "step": "{f}",
    "gradient reverse": "LIB.value_and_grad({f}, {argnums})",
    "gradient forward": "LIB.jacfwd({f}, {argnums})",
    "jacobian reverse": "LIB.jacrev({f}, {argnums})",
    "jacobian forward": "LIB.jacfwd({f}, {argnums})",
    "hessian forward-over-reverse": "LIB.jacfwd(LIB.grad({f}, {argnums}), {argnums})",
    "hessian reverse-over-reverse": "LIB.jacrev(LIB.grad({f}, {argnums}), {argnums})",
    "hessian reverse-over-forward": "LIB.jacrev(LIB.jacfwd({f}, {argnums}), {argnums})",
}
_SCALAR = "(lambda flat: f(flat)[0])"
_PRODUCTS = {  # of `f` at `flat` with the vector `v`
    "forward": "LIB.jvp(f, (flat,), (v,))[1]",
    "reverse": "LIB.vjp(f, flat)[1](v)[0]",
    "forward-over-reverse": f"LIB.jvp(LIB.grad{_SCALAR}, (flat,), (v,))[1]",
    "reverse-over-reverse": f"LIB.vjp(LIB.grad{_SCALAR}, flat)[1](v)[0]",
    "reverse-over-forward": f"LIB.grad(lambda at: LIB.jvp({_SCALAR}, (at,), (v,))[1])(flat)",
}
_AUTOGRAD_PRODUCTS = {
    "forward": "autograd.make_jvp(f)(flat)(v)[1]",
    "reverse": "autograd.make_vjp(f)(flat)[0](v)",
    "forward-over-reverse": f"autograd.make_jvp(autograd.grad{_SCALAR})(flat)(v)[1]",
    "reverse-over-reverse": f"autograd.make_vjp(autograd.grad{_SCALAR})(flat)[0](v)",
    "reverse-over-forward": f"autograd.grad(lambda at: autograd.make_jvp{_SCALAR}(at)(v)[1])(flat)",
}
_MAPPED = {  # `product` for each row of `seeds`
    "jax": "jax.jit(jax.vmap(product, (None, 0)))",
    "torch": "torch.func.vmap(product, (None, 0))",
    "autograd": "lambda flat, seeds: numpy.stack([product(flat, v) for v in seeds])",
}
_AS_ARRAY = {"jax": "jax.numpy.asarray", "torch": "torch.as_tensor", "autograd": "numpy.asarray"}
_JOIN = {"jax": "jax.numpy.concatenate", "torch": "torch.cat", "autograd": "numpy.concatenate"}
_UNIT = {  # the row `at` of the identity matrix
    "jax": "jax.nn.one_hot(at, {passes}, dtype=flat.dtype)",
    "torch": "(torch.arange({passes}) == at).to(flat.dtype)",
    "autograd": "(numpy.arange({passes}) == at).astype(flat.dtype)",
}
MODULES = "functools os autograd gradmark jax numba numpy scipy.sparse threadpoolctl torch".split()
_THREADS = {
    "jax": 'os.environ["PJRT_NPROC"] = "{threads}"  # before importing JAX, whose default is all',
    "torch": "torch.set_num_threads({threads})",
    "numba": "numba.set_num_threads({threads})",
    "autograd": "threadpoolctl.threadpool_limits({threads})",
}
_SPARSE = """\
saved = dict(numpy.load({colouring}))
seeds = AS_ARRAY((numpy.arange({colours})[:, None] == saved["colours"]).astype("{dtype}"))
def sparse_matrix(flat):
    entries = numpy.asarray(passes(flat, seeds))[saved["passes"], saved["places"]]
    return scipy.sparse.csr_array((entries, saved["indices"], saved["indptr"]))"""
_CHUNKS = """\
def matrix(flat):
    chunks = numpy.split(numpy.arange({passes}), range({chunk}, {passes}, {chunk}))
    return JOIN([passes(flat, AS_ARRAY(chunk)) for chunk in chunks]){transposed}"""
_PER_EXAMPLE = {
    "loop": "gradients = [gradient_of_one(parameters, example) for example in examples]",
    "vmap": "gradients = LIB.vmap(gradient_of_one, (None, 0))(parameters, examples)",
    "chunks": "mapped, starts = LIB.vmap(gradient_of_one, (None, 0)), range(0, n, {chunk})\n"
    "gradients = [mapped(parameters, examples[at : at + {chunk}]) for at in starts]",
}


def find(part: Experiment, cell: Cell) -> str | None:
    """None for a framework that a plug-in brings."""
    if cell.family not in _THREADS:
        return None
    if part.kind == "threads":
        return _THREADS[cell.family]
    recipe = _recipe(part, cell).replace("AS_ARRAY", _AS_ARRAY[cell.family])
    return recipe.replace("JOIN", _JOIN[cell.family]).replace(
        "LIB", _LIBRARIES.get(cell.family, "")
    )


def _recipe(part: Experiment, cell: Cell) -> str:
    it, family = cell.identity, cell.family
    if "autocast" in part.options:
        return f'{{name}} = torch.autocast("{it.device}", torch.bfloat16)({{name}})'
    if "batching" in part.options:
        return _PER_EXAMPLE[part.options["batching"]]
    if part.kind == "compile" and family == "torch":
        dynamic = ", dynamic=True" if it.options.get("dynamic") is True else ""
        return f"{{name}} = torch.compile({{name}}{dynamic})"
    way, op = it.options.get("order", cell.mode), "gradient" if cell.is_workload else it.op
    whole = _DERIVATIVES.get(f"{op} {way}") or _DERIVATIVES.get(op)
    if whole and family in _LIBRARIES and part.kind in ("compile", "mode") and not cell.chunk:
        if family == "jax":
            return f"derivative = jax.jit({whole}{{static}})"
        return f"derivative = {whole.replace('value_and_grad', 'grad_and_value')}"
    products = _PRODUCTS if family in _LIBRARIES else _AUTOGRAD_PRODUCTS
    lines = ["{flat}", f"product = lambda flat, v: {products[way]}"]
    if part.kind == "sparse":
        lines += [f"passes = {_MAPPED[family]}", _SPARSE]
    elif op in ("jacobian", "hessian") or cell.chunk or (op, way) == ("gradient", "forward"):
        lines.append(f"line = lambda flat, at: product(flat, {_UNIT[family]})")
        lines += [f"passes = {_MAPPED[family].replace('product', 'line')}", _CHUNKS]
    elif family == "jax":
        lines.append("product = jax.jit(product)")
    return "\n".join(lines)
