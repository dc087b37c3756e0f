"""What is said of the check."""

from gradmark.diagnostics.templates import Templates

TEMPLATES: Templates = {
    "no-check": "it is not checked, as {option:check=false} was given",
    "unchecked": "it is not checked, as {cause}",
    "sampled-entries": "only the entries that it computed are checked",
    "other-subgradients": (
        "the cells that pass disagree: they take different subgradients at the kink"
    ),
    "other-value": (
        "with {ours:join }, the value is {got:.9g}, but it is {expected:.9g} with {theirs:join }"
    ),
    "other-norm": (
        "with {ours:join }, the derivative's norm is {got:.9g}, but it is {expected:.9g} with "
        "{theirs:join }"
    ),
    "other-direction": (
        "with {ours:join }, the derivative points another way than it does with {theirs:join }"
    ),
    "choice-changes-result": (
        "{difference}. A choice must not change the result: fix it, or take the parameter out of "
        "choices"
    ),
    "choice-changes-inputs": (
        "{difference}, so they are ranked apart: a choice should keep the inputs' values"
    ),
}
