"""What is said of the operators and of `xp`, on any backend."""

from gradmark.diagnostics.templates import Templates

TEMPLATES: Templates = {
    # What a backend lacks
    "no-half-dtype": "{backend} has no {dtype}: use {option:dtype=float32}",
    "no-such-mode": "{backend} has no {mode} mode",
    "passes-compiled-as-one": "it compiles both passes as one: use {option:op=vjp}",
    # Where all the passes take too long
    "use-smaller-problem": "make the problem smaller",
    "use-mode": "use {mode} mode",
    "use-mode-of-fewer-colours": "use {mode} mode, which needs fewer colours",
    "taken-to-be-dense": (
        "its pattern may have needless entries, as {operations} is taken to be dense"
    ),
    "use-operator": "use {option:op={op}}",
}
