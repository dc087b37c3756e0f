"""What is said of the operators and of `xp`, on any backend."""

from gradmark.diagnostics.templates import Templates

TEMPLATES: Templates = {
    # What a backend lacks
    "no-half-dtype": "{backend} has no {dtype}: use {option:dtype=float32}",
    "no-such-mode": "{backend} has no {mode} mode",
    "passes-compiled-as-one": "it compiles both passes as one: use {option:op=vjp}",
    "framework-lacks-function": "{framework} lacks {function}: write it another way",
    "cannot-translate": (
        "{what} cannot be translated: write it another way, or give a version for this framework"
    ),
    "function-not-offered": "{function} is not offered: {hint}",
    "no-such-function": "xp has no {name}: {hint}",
    "near-functions": "did you mean {names}?",
    "see-functions": "the manual lists what it has",
    "no-forward-rule": "{transform} gives no rule for forward mode: use reverse mode",
    # What PyTensor lacks
    "pytensor-has-no-complex-gradient": (
        "PyTensor cannot differentiate complex numbers: keep the two parts in real arrays"
    ),
    "pytensor-has-no-derivative": "PyTensor has no rule for this: write it another way",
    "pytensor-needs-numbers": (
        "an array has no numbers while PyTensor builds its graph: choose with `where`, and loop "
        "with `scan`"
    ),
    "pytensor-rule-has-closure": (
        "on PyTensor, a custom rule cannot read an array from outside it: pass it as an argument"
    ),
    "pytensor-shape-from-values": (
        "a shape depends on an array's values, and PyTensor's graph is built for fixed shapes: "
        "mask with `where`"
    ),
    "pytensor-unbounded-loop": "PyTensor's loops need a limit: give max_steps, or use a scan",
    # What a function returns
    "result-is-no-array": "the {what} is a {kind}, not an array",
    "result-not-on-gpu": (
        "its {what} is not on the GPU, so it is no GPU cell: keep the arrays there, "
        "or use {option:device=cpu}"
    ),
    "rule-returns-no-pair": "a rule for the {what} must return (value, {what})",
    "derivative-not-nested-like-wrt": "the {what} is not nested like wrt: {cause}",
    "jacobian-shape": (
        "the Jacobian has shape {shape}, and should have the value's followed by its input's, "
        "{expected}"
    ),
    "hessian-shape": (
        "the Hessian has shape {shape}, and should be one matrix over all the entries of wrt, "
        "({size}, {size})"
    ),
    "example-loss-not-scalar": (
        "the loss of one example has shape {shape}, and must be a scalar: return its sum or mean"
    ),
    "step-takes-no-gradient": "it asks for no gradient",
    # Where all the passes take too long
    "use-smaller-problem": "make the problem smaller",
    "use-mode": "use {mode} mode",
    "use-mode-of-fewer-colours": "use {mode} mode, which needs fewer colours",
    "use-operator": "use {option:op={op}}",
}
