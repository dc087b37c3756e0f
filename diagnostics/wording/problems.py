"""What is said of a problem, its inputs and its data."""

from gradmark.diagnostics.templates import Templates

TEMPLATES: Templates = {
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
