"""What is said of an option's name or value."""

from gradmark.diagnostics.surfaces import BySurface
from gradmark.diagnostics.templates import Templates

TEMPLATES: Templates = {
    "option": BySurface("{option:{keyword}}", python="{keyword}"),
    "option-key": BySurface("{option:{keyword}.{key}}", python='{keyword}["{key}"]'),
    "unknown-name": "unknown {what} {name!r}. Valid: {valid}.",
    "misspelt-name": "unknown {what} {name!r}. Did you mean {near:or}? Valid: {valid}.",
    "no-valid-name": "unknown {what} {name!r}. Valid: none.",
    "unknown-keyword": "{unknown} To pass it to f, write kwargs={{{keyword!r}: ...}}",
    # Values
    "no-value": "{what} was given no value: give one, or leave the option out",
    "not-an-assignment": "{what} {given!r}: write NAME=VALUE, or NAME=VALUE,VALUE to sweep",
    "not-a-variable": "{what} {given!r}: write NAME=VALUE, or NAME= to unset it",
    "unusable-variable": (
        "{what} cannot set {name!r}: give each variable a name without '=', and no null character"
    ),
    "not-a-dict": "{what}={given}: give a dict of names and their values",
    "not-a-whole-number": "{what} takes a whole number, not {given!r}",
    "not-a-number": "{what} takes a number, not {given!r}",
    "not-true-or-false": "{what} takes true or false, not {given!r}",
    "not-a-size": "{what} takes a size such as 512MiB or 8GiB, not {given!r}",
    "not-a-time": "{what} takes a time such as 0.2us, 50ms or 1s, not {given!r}",
    "not-a-percentage": "{what} takes a percentage such as 5%, not {given!r}",
    "not-some-seconds": "{what} takes a number of seconds above 0, not {given:g}",
    "not-a-relative-error": "{what} takes a relative error below 1, such as 1e-4, not {given:g}",
    "value-too-small": "{what} must be {least} or more",
    "nameless-rule": "{what} has {rule}, which has no name: give that of its variable",
    "parameter-not-plain": (
        "{what}: its default, {default}, is no number, string or boolean. "
        "Give it other values through sizes= and {option:size}"
    ),
    "tolerance-without-check": (
        "{option:tolerance} has no effect with {option:check=false}: give only one of them"
    ),
    # Resuming
    "value-to-give": "{option:{keyword}.{key}=...}",
    "secrets-needed": (
        "{record} does not hold values that may be secret: give them again, with {lacking:join }"
    ),
}
