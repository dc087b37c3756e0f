"""What a race measures, and every budget and threshold of how. docs/measuring.md says why."""

from dataclasses import dataclass, replace
from typing import Self


@dataclass(frozen=True)
class MeasureConfig:
    timed: bool = True
    profiled: bool = False
    function_alone: bool = True  # for "÷ func"
    roofline: bool = True
    keeps_colouring: bool = False  # see Settings

    # Work off the clock
    max_side_by_side: int = 4
    start_s: float = 600.0  # a framework's start-up is not charged to the cell's timeout
    loading_s: float = 15.0  # for a file, its inputs and its reference, on top of the timeout
    copies_of_a_result: int = 6  # the check holds about so many

    # When only some of a derivative's passes are run, and the rest is estimated
    max_passes_s: float = 0.3
    max_matrix_s: float = 2.0  # a matrix has no quicker way, so it gets longer
    min_calls: int = 40  # the timeout must have room for about so many

    # The function alone gets this long to be ready, and so many first calls of the derivative
    function_s: float = 30.0
    function_first_calls: int = 5

    # If no call is quicker than this, a time and the memory are shown before the check
    slow_call_s: float = 0.2

    # A cell so many times slower than the best on its framework gets only a few samples
    spares_hopeless: bool = True
    hopeless_slowdown: float = 100.0
    slow_first_call_s: float = 2.0  # after a longer one, its function alone is left out too

    # Rounds
    warm_up_s: float = 0.03
    turn_s: float = 0.003  # short, so that every cell of a round meets the same machine
    min_rounds: int = 60
    min_samples: int = 6
    max_turn_s: float = 0.008  # a slower call sits out some rounds
    function_stride: int = 3  # the function alone takes part in one round of so many
    settled_spread: float = 0.04  # of the least samples; until then, the rounds go on
    max_sampling_error: float | None = None  # a gate's rounds go on until this is met instead
    rounds_s_per_cell: float = 1.0
    max_rounds_s: float = 10.0
    closing_calls: int = 8  # the last check and the memory meter need time for about so many
    memory_calls: int = 3

    # Notes on a cell
    busy_slowdown: float = 2.0
    starved_cpu_share: float = 0.8
    max_cpu_per_thread: float = 1.2

    # Workloads
    jobs: int = 3  # how often a short one is run
    max_repeated_job_s: float = 10.0

    @property
    def later_jobs(self) -> int:
        return self.jobs - 1 if self.timed else 0

    def quick(self) -> Self:
        """Fewer samples, and no figure but the cell's own. The check stays as it is."""
        return replace(
            self,
            function_alone=False,
            roofline=False,
            warm_up_s=self.warm_up_s / 3,
            min_rounds=min(self.min_rounds, 18),
            max_rounds_s=0.0,
            memory_calls=2,
            jobs=1,
        )
