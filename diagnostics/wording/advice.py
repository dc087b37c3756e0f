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
    "advice-for-a-port": (
        "advice starts from the code as it is written: use {option:backend={using}}"
    ),
    # What the budget cut short
    "no-time-for": "there was no time for {stage}",
    "left-out": "{stage} is left out: {cause}",
    "only-rough-time": "a call takes about {call_s:seconds}, but as for timing it in full, {cause}",
    "not-yet-tried": "the search has not come to it",
    "partly-read": "causes and rewrites may be missed, as reading the function failed: {cause}",
    # Why a change is no advice
    "no-gain": "{time_ratio:.2g}× the time",
    "gain-within-noise": "{time_ratio:.2g}× the time, which is within the noise",
    "not-worth-a-port": "{time_ratio:.2g}× the time, which is too little to write it again for",
    "far-slower": "about {time_ratio:,.0f}× the time",
    "no-better-together": "no better than one change alone",
    "original-failed": "the original failed in their race: {cause}",
    "not-ranked": "it could not be ranked",
    # Deriving
    "not-derived": "no rule can be derived: {cause}",
    "derive-other-framework": (
        "a rule can be derived only from xp, JAX or PyTorch code, and this is written for {using}"
    ),
    "derive-other-dtype": "a rule can be derived only in float32 or float64, and not in {dtype}",
    "derive-other-operator": "a rule can be derived only for a gradient, and this has op={op!r}",
}
