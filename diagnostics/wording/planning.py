"""What is said of a plan, and of the cells in it that are not run."""

from gradmark.diagnostics.surfaces import BySurface
from gradmark.diagnostics.templates import Templates

TEMPLATES: Templates = {
    "no-cells": (
        "none of the chosen backends runs {variants} for this operator: "
        "variants run on the AD backends, and rules on {option:backend=rule}"
    ),
    "too-many-cells": (
        "the options multiply out to {count:,} cells, and a run may have {most:,}: "
        "give fewer values of {option:params}, or fewer backends"
    ),
    # What a backend cannot do
    "backend-lacks-device": "it runs on the CPU alone: use {option:device=cpu}",
    "backend-lacks-dtype": "{family} has no {dtype}: use {option:dtype=float32}",
    "backend-lacks-float32": "{family} computes in float64 alone: use {option:dtype=float64}",
    "backend-lacks-operator": "it computes only {option:op={operators:join,}}: use another backend",
    "backend-lacks-vmap": "{family} has no vmap: use {option:options.batching=loop}",
    "forward-pullback": "forward mode has no backward pass: use {option:op=vjp}",
    "forward-step": "a step takes its own gradient: use {option:backend=reverse}",
    "forward-per-example": (
        "per-example gradients are taken in reverse mode: use {option:backend=reverse}"
    ),
    "order-starts-in-reverse": (
        "the chosen order starts in reverse mode: use {option:backend=reverse}"
    ),
    # What a problem lacks
    "no-workload": BySurface(
        "it has no whole job: add one with @{problem}.workload",
        call="a single call has no whole job: use {option:op=gradient}",
    ),
    "no-batch": 'nothing says which inputs hold the examples: give batch=, as in batch=("x", "y")',
    "no-variant": BySurface(
        "written for {written_for:join and }: add @{problem}.variant(using=...)",
        call="written for {written_for:and}: use {option:backend={written_for:join,}}",
    ),
    "no-rule": BySurface(
        "no rule: add @{problem}.rule{arguments:(%s)}",
        call="a function alone has no hand-written rule: use {option:backend=reverse}",
    ),
    # What is not translated
    "operator-not-translated": (
        "a step or a whole job is not translated: use {option:op=gradient}, or its own framework"
    ),
    "half-not-translated": "16-bit floats are not translated: use {option:dtype=float32}",
    "translated-to-lower-order": (
        "its translation keeps a custom rule for first derivatives only: use its own framework"
    ),
    "translation-fails": "its translation does not run here: {exception}",
    # After a failure
    "skipped-after-timeout": (
        "skipped, since it timed out at {smaller:join }: raise {option:timeout}"
    ),
    "skipped-after-oom": (
        "skipped, since it ran out of memory at {smaller:join }: raise {option:max_memory}"
    ),
    # Notes
    "sparse-ignored": ("{option:options.sparse} did nothing, as it is for Jacobians and Hessians"),
    "checkpoint-ignored": (
        "{option:options.checkpoint} did nothing, as it is for one call of reverse-mode AD"
    ),
    "accelerate-ignored": (
        "{option:options.accelerate} did nothing, as it is for a gradient that JAX or PyTorch takes"
    ),
    "rewrite-ignored": (
        "{option:options.rewrite} did nothing, as it is for code that a framework differentiates"
    ),
    "ignored-by-translation": "{option:options.{name}} did nothing, as the cell is translated",
    "autocast-ignored": "{option:options.autocast} did nothing, as {family} has none",
    "autocast-ignored-by-rule": (
        "{option:options.autocast} did nothing, as a rule is called as it is"
    ),
}
