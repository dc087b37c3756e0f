"""What is said of advice, and of `bench derive`."""

from gradmark.diagnostics.templates import Templates

TEMPLATES: Templates = {
    # What cannot be advised on
    "advice-without-check": (
        "advice is only given if it passes the check: leave out {option:check=false}"
    ),
    "advice-for-a-sweep": (
        "advice is for one way of running one problem: give {what} one of {values}"
    ),
    "advice-for-a-rule": (
        "advice is for a function that AD differentiates, and {rule} is a hand-written rule: "
        "choose an AD backend, as in {option:backend=jax-reverse}"
    ),
    "original-refused": "{backend} cannot run it: {cause}",
    # Why a change failed
    "not-ranked": "it could not be ranked",
    # Findings
    "recompiles": (
        "{share:.0%} of the job is spent on compiling again, in {again:,} of its {calls:,} calls. "
        "The first cause is {first_cause}"
    ),
    "wrong-mode": (
        "with {inputs:,} inputs and {outputs:,} outputs, {mode} mode makes {passes:,} passes, "
        "where {other_mode} mode needs {needed:,}"
    ),
    "mostly-zeros": "only {percent:.2g}% of the matrix's entries are not zero",
    "captured-constant": (
        "{size:bytes} of data is compiled in{place: at %s}, and compiling takes "
        "{compile_s:seconds}; pass it as an argument"
    ),
    "unrolled-loop": (
        "the loop at {place} becomes {copies:,} copies of its body, {share:.0%} of the graph, and "
        "compiling takes {compile_s:seconds}; use a scan, or batch it"
    ),
    "graph-in-pieces": (
        "the graph breaks{place: at %s}, and is compiled in {pieces} pieces: {cause}"
    ),
    "saved-for-backward": (
        "{kept:bytes} of its {peak:bytes} is kept for the backward pass, {share:.0%} of that in "
        "{arrays:,} arrays{place: at %s}"
    ),
    "small-operations": (
        "{count:,} operations of under {small_s:seconds}, and the work between them, take "
        "{share:.0%} of the call{place:, above all at %s}; compile or batch them"
    ),
    "dear-scatter": "{share:.0%} of the call is a scatter, the adjoint of the gather{place: at %s}",
    "dominant-operation": "{share:.0%} of the call is {name}{place: at %s}",
    "dominant-backward-pass": "{operation}; its backward pass alone is {share:.0%}",
    # Deriving
    "not-derived": "no rule can be derived: {cause}",
    "derive-other-framework": (
        "a rule can be derived only from xp, JAX or PyTorch code, and this is written for {using}"
    ),
    "derive-other-dtype": "a rule can be derived only in float32 or float64, and not in {dtype}",
    "derive-other-operator": "a rule can be derived only for a gradient, and this has op={op!r}",
}
