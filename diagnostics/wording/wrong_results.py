"""What is said of a result that fails its check: the fault, when it shows, and its remedy."""

from gradmark.diagnostics.surfaces import BySurface
from gradmark.diagnostics.templates import Templates

_OFF = "{subject} is off by {error:.2g} of its size"
_SHAPE = "{subject} has shape {shape}, and should have its"
_OWN_STEP = "against the problem's own step"
_CUSTOM_RULE = (
    "Fix the hand-written derivative{rules:join}. If it departs from the derivative on purpose, "
    "name it with surrogate=[...]"
)
_MISSING_ENTRY = "If it is right without {option:options.sparse}, an entry is missing"
_SOMETHING_ELSE = "{fault}: it computes something else{at}. Fix it, or "
_OWN_STOP = "it stops a gradient, and {definition} does not: remove the stop, or "
_SHIELD = (
    "A where does not shield a gradient from the branch that it leaves out, so guard the "
    "argument too, as in sqrt(where(ok, x, 1)), or add a small number"
)
_FRAGILE = "The likely cause is {operation}{at}, whose derivative fails "

TEMPLATES: Templates = {
    # A result that is malformed
    "changes-its-inputs": "it changes its inputs: work on a copy",
    "value-is-complex": "the value is complex: return its real part",
    "value-not-finite": "the value is {value}, and should be finite",
    "value-is-no-scalar": "the value has shape {shape}: return one number",
    "value-misshapen": "the value has shape {shape}: return the shape {wanted}",
    "not-shaped-like-input": _SHAPE + " input's, {wanted}",
    "not-shaped-like-value": _SHAPE + " value's, {wanted}",
    "shaped-like-transpose": _SHAPE + " input's, {wanted}: it is transposed",
    "too-narrow": "{subject} is {got}, and should be {wanted}: use the input's dtype",
    "derivative-not-finite": "the {noun} is NaN or infinite in {count:,} of {total:,} entries",
    "gradient-alone-not-finite": "the gradient is NaN or infinite, though the value is not",
    # A value or a derivative that is off
    "value-off": "the value is {got:.9g}, but the problem's own function gives {expected:.9g}",
    "values-off": "the value is off by {miss:.2g} an entry, against the problem's own function",
    "same-answer": "it gives the same answer: do not cache it or bake it in",
    "derivative-of": "the {noun}{arrays: of %s}",
    "derivative-off": _OFF + "{cause:: it %s}",
    "derivative-over-tolerance": _OFF + " (the tolerance is {tolerance:g})",
    "is-zero": "is zero",
    "has-opposite-sign": "has the opposite sign",
    "is-a-multiple": "is {ratio:.3g} times the true one",
    "is-a-slight-multiple": "is {ratio:.7g} times the true one",
    "is-transposed": "is the transpose of the true one",
    "is-conjugated": "is the complex conjugate of the true one",
    "slope-on-a-flat-loss": "{subject} is not zero, but the loss is flat there",
    "output-off": "the {noun} of output {output} is off by {error:.2g} of its own size",
    "example-off": "the gradient of example {example} is off by {error:.2g} of its own size",
    "from-a-wrong-gradient": "the {noun} comes from a wrong gradient: {fault}",
    "off-once-compiled": (
        "once compiled, the gradient is off by {error:.2g} from the slope of its own value"
    ),
    "variant-stops-a-gradient": BySurface(
        _OWN_STOP + "make it a problem of its own", call=_OWN_STOP + "measure it on its own"
    ),
    # At a kink
    "one-sided-slopes": "one-sided slopes are {low:.3g} and {high:.3g}",
    "entry-outside-kink": "{subject} is {claimed:.3g} at entry [{entry}], a kink whose {sides}",
    "output-outside-kink": "{subject} is {claimed:.3g} for output {output}, a kink whose {sides}",
    "no-subgradient": (
        "{subject} is no subgradient at this kink: along its own direction, it claims a slope of "
        "{claimed:.3g}, where the {sides}"
    ),
    # With surrogate rules
    "not-as-meant": _OFF + ", against that of the problem's own function with its surrogate rules",
    "not-zero-as-meant": "the {noun} is not zero, but that of the problem's own function is",
    "apart-from-surrogates": "apart from its surrogate rules, {fault}",
    "in-the-own-function": "in the problem's own function, {fault}",
    "no-surrogate-called": (
        "{fault}. It calls none of the rules that surrogate names{others:, but it calls %s}"
    ),
    # A training step
    "inside-the-step": "inside the step, {fault}{remedy:. %s}",
    "even-in-float64": "even in float64, {fault}",
    "state-not-finite": "after the step, {path} is NaN or infinite",
    "renamed-state-not-finite": "after the step, its state is NaN or infinite",
    "state-missing": "it leaves no array like {path} of the problem's own step",
    "changes-other-state": "it changes {path}, which the problem's own step does not",
    "all-parameters": "the parameters",
    "update-off": "the update of {path} is off by {error:.2g} of its size, " + _OWN_STEP,
    "update-is-a-multiple": "the update of {path} is {ratio:.3g} times as large, " + _OWN_STEP,
    "update-is-biased": "the update of {path} is about {ratio:.3g} times as large, " + _OWN_STEP,
    # When the fault shows
    "on-first-call-alone": "on its first call alone, {fault}",
    "at-other-inputs": "at other inputs of the same shapes, {fault}",
    "same-answer-nearby": "it gives the same answer at nearby inputs, and there {fault}",
    "after-repeated-calls": "after repeated calls, {fault}",
    "at-last-call": "at the job's last call, {fault}",
    "only-in-this-dtype": (
        "{fault}. It is right in float64, so {dtype} is too narrow for it, or it takes a faulty "
        "path in {dtype}. Mend it, or accept the error with {option:tolerance}"
    ),
    # Where it may lie, and what to do
    "fault-and-remedy": "{fault}. {remedy}{solver:. %s}",
    "computes-something-else": BySurface(
        _SOMETHING_ELSE + "make it a problem of its own{solver:. %s}",
        call=_SOMETHING_ELSE + "measure it on its own{solver:. %s}",
    ),
    "may-be-a-solvers": (
        "If an iterative solver explains so small an error, use {option:tolerance={tolerance:g}}"
    ),
    "fix-the-rule": "Fix the rule",
    "fix-the-custom-rule": BySurface(_CUSTOM_RULE + " or --surrogate NAME", _CUSTOM_RULE),
    "nothing-hand-written": (
        "No derivative is hand-written here{at}, so look for a value that leaves the framework and "
        "comes back, for a branch taken at these very inputs, or for a library's function that "
        "departs on purpose, which surrogate= can name"
    ),
    "stated-pattern-may-lack-entry": BySurface(
        _MISSING_ENTRY + ": add it to @{problem}.sparsity",
        call=_MISSING_ENTRY + " from the pattern",
    ),
    "found-pattern-may-lack-entry": BySurface(
        _MISSING_ENTRY + ": state the pattern with @{problem}.sparsity",
        call=_MISSING_ENTRY + " from the pattern that was found: leave that option out",
    ),
    "fails-at-repeated-eigenvalues": _FRAGILE + "at repeated eigenvalues",
    "fails-at-repeated-singular-values": _FRAGILE + "at repeated or zero singular values",
    "fails-without-full-rank": _FRAGILE + "where the matrix loses rank",
    "fails-without-log-softmax": _FRAGILE + "unless its input comes from log_softmax",
    "nan-from-operation": "The first {made} comes from {name}{at}. " + _SHIELD,
    "nan-from-derivative": "The first {made} comes from the derivative of {name}{at}. " + _SHIELD,
    "nan-search-gave-up": "the search for the first NaN gave up: try a smaller problem",
    "cause-search-timed-out": "the search for the cause gave up at {option:timeout}",
}
