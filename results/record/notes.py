"""The notes on a cell that the reports recognise, by equality, in stored runs."""

MACHINE_BUSY = "the machine was busy: most samples took over twice this time"
NOT_PINNED = "other runs held the cores, so it was not pinned: run one at a time"
STARVED_CPU_SHARE = 0.8
SAMPLED = "only the entries that it computed are checked"
NO_CHECK = "it is not checked, as --no-check was given"


def starved(cpu_share: float) -> str:
    """The note for a cell that had less than `STARVED_CPU_SHARE` of a core."""
    return (
        f"it had {cpu_share:.0%} of a core: it waits for something, or it was starved "
        f"of CPU by a busy machine"
    )


def unchecked(cause: str) -> str:
    return f"it is not checked, as {cause}"


STARVED_NOTES = frozenset(starved(percent / 100) for percent in range(101))
BUSY_NOTES = STARVED_NOTES | {MACHINE_BUSY, NOT_PINNED}


OVER_BUDGET = "there was no time for it: raise --budget"
COMPILED_AGAIN = (
    "it compiled again while being timed, so it has no steady time: define what is compiled once, "
    "outside the function, and keep shapes and static values fixed"
)
