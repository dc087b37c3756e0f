"""What is said of sparsity patterns."""

from gradmark.diagnostics.surfaces import BySurface
from gradmark.diagnostics.templates import Templates


def _with_the_remedy(fault: str) -> BySurface:
    """A function that is measured with its arguments has no problem to state a pattern on."""
    stated = "State the pattern with @problem.sparsity, or leave out {option:options.sparse}"
    return BySurface(f"{fault}. {stated}", call=f"{fault}. Leave out {{option:options.sparse}}")


TEMPLATES: Templates = {
    "sparse-complex-variables": "{option:options.sparse} takes real variables only: leave it out",
    "no-pattern-search": BySurface(
        "it cannot find a pattern: state one with @problem.sparsity",
        call="it cannot find a pattern: leave out {option:options.sparse}",
    ),
    "pattern-too-dense": _with_the_remedy(
        "it is too dense for its pattern to be found: over {limit:,} entries depend on each other"
        "{operations:, partly for want of a rule for %s}"
    ),
    "taken-to-be-dense": (
        "its pattern may have needless entries, as {operations} is taken to be dense"
    ),
    "pattern-depends-on-values": _with_the_remedy(
        "its pattern depends on the inputs' values, as {how}"
    ),
    # How it does so in JAX,
    "asks-python-about-array": (
        "it asks Python about an array (compiled JAX needs where or cond there in any case)"
    ),
    "writes-to-reference": "it keeps them in a mutable reference",
    # in PyTorch,
    "asks-for-numbers": "it asks for them with {function}",
    "indexes-with-mask": "it indexes with a mask that they decide",
    "leaves-pytorch": "it takes them out of PyTorch with {function}",
    "copies-from-list": "it copies them out of a list with {function}",
    "calls-unseen-body": "it hands them to {function}, whose body cannot be followed",
    # and in autograd.
    "decides-index-or-shape": "they decide an index or a shape in {function}",
    "asks-for-boxed-numbers": "Python or plain NumPy asks for them, in a branch or an index",
    "leaves-boxes": "it takes them out of autograd's boxes",
    "cannot-follow-boxes": "it uses them in a way that autograd cannot follow ({type}: {message})",
}
