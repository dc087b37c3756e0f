"""What is said of the timing, the meters and workloads."""

from gradmark.diagnostics.templates import Templates

TEMPLATES: Templates = {
    "over-budget": "there was no time for it: raise {option:budget}",
    "compiled-again": (
        "it compiled again while being timed, so it has no steady time: define what is compiled "
        "once, outside the function, and keep shapes and static values fixed"
    ),
    "machine-busy": "the machine was busy: most samples took over twice this time",
    "not-pinned": "other runs held the cores, so it was not pinned: run one at a time",
    "starved": (
        "it had {cpu_share:.0%} of a core: it waits for something, or it was starved of CPU by a "
        "busy machine"
    ),
}
