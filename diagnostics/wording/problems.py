"""What is said of a problem, its inputs and its data."""

from gradmark.diagnostics.templates import Templates

TEMPLATES: Templates = {
    "modules-differ": (
        "a worker imports your modules anew, so it has {names:and} from the file, and not as your "
        "program does: reload a module that you edited, and make a setting inside the function"
    ),
    "overlooked-model": (
        "the gradient is for {wrt}, the first argument, and not for the model's parameters: pass "
        "the model as an argument, and name it with wrt="
    ),
    "parameter-too-small": (
        "{name}={value} is too small: use {option:params.{name}={least}} or more"
    ),
    "too-many-minors": "n={n} has too many minors to hold: use {option:params.n={most}} or less",
    "too-few-points": (
        "{file} has too few points: {points:,}, of {needed:,} needed; lower {option:params.n}"
    ),
    "too-few-points-for-inliers": (
        "{file} has too few points: {points:,}, of {needed:,} needed; add rows, or lower "
        "{option:params.inliers}"
    ),
}
