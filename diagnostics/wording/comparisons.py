"""What is said of a comparison of two cells, and of a stored run."""

from gradmark.diagnostics.surfaces import BySurface
from gradmark.diagnostics.templates import Templates

TEMPLATES: Templates = {
    # Where the two sides' statuses settle it
    "only-in-base": "only the base has it",
    "only-in-head": "only the head has it",
    "head-not-measured": "{status}: {cause}",
    "new-and-unfinished": "only the head has it; {status}: {cause}",
    "broke": "it worked in the base, and now is {status}: {cause}",
    "lost-its-check": "the base was checked, and the head is not: {remarks:join; }",
    "fails-on-both-sides": "it fails on both sides; {status}: {cause}",
    "fails-in-base": "in the base it is {status}: {cause}",
    "estimate-rose": "its estimated time is over {factor:g} times the base's",
    "became-an-estimate": "it has become too slow to run whole, and by far",
    "was-an-estimate": "the base was too slow to run whole, and by far",
    "both-estimated": "both sides are too slow to run whole, and have only estimates",
    "one-side-estimated": "only the {side} was too slow to run whole: choose a smaller size",
    # Where their figures do
    "metric-rose": "{metric} rose by {rise:.1%} (the threshold is {threshold:.0%})",
    "more-compilations": "it makes {head} compilations, and made {base}",
    "head-unchecked": "the head is not checked",
    "head-partly-checked": "the head is only partly checked",
    "inputs-differ": "the two sides have different inputs",
    "losses-differ": (
        "the two sides compute different values: the loss was {base:.9g} and is {head:.9g}"
    ),
    "norms-differ": (
        "the two sides compute different values: the derivative's norm was {base:.9g} and is "
        "{head:.9g}"
    ),
    "undecided": "{metrics:and} undecided: {why}",
    # Of two stored runs
    "within-drift": "within the drift between two runs; `bench gate` can tell",
    "machines-differ": "measured on different machines; `bench gate` can tell",
    "estimated-on-other-machine": "{causes:join; }, but it was measured on different machines",
    "no-figures": "a run of `bench check` has no figures to compare: use `bench run`",
    # Of a record's file
    "no-stored-run": BySurface(
        command="no run is stored under {folder}/: name one, or start with `bench run`",
        python="no run is stored under {folder}/: name one, or start with `gradmark.run`",
    ),
    "not-a-record": BySurface(
        command=(
            "{path} is not a gradmark run: give a .jsonl file that `bench run` wrote, such as one "
            "under {folder}/"
        ),
        python=(
            "{path} is not a gradmark run: give a .jsonl file that gradmark wrote, such as one "
            "under {folder}/"
        ),
    ),
    "record-never-began": (
        "{path} is not a gradmark run, as it was cut off in its first line, before any result: "
        "run it again, with the same {option:out}"
    ),
    "record-exists": BySurface(
        command="{path} already exists: choose another {option:out}, or finish it with --resume",
        python="{path} already exists: choose another {option:out}",
    ),
    "record-not-opened": "cannot write {path}: {error}. Choose another {option:out}",
    "record-not-written": BySurface(
        command="cannot write {path}: {error}. Make room, then use --resume",
        python="cannot write {path}: {error}. Make room, then run it again",
    ),
}
