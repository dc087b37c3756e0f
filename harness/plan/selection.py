"""What the user asked to measure."""

import math
from dataclasses import dataclass, field
from typing import Any

from gradmark.diagnostics import Surface
from gradmark.errors import UsageError

DEFAULT_TIMEOUT_S = 300.0


@dataclass(frozen=True)
class Selection:
    """The lists multiply out. It is stored with the run, which is how `--resume` knows the rest."""

    problems: list[str] = field(default_factory=list)
    backends: list[str] = field(default_factory=lambda: ["all"])
    variants: list[str] = field(default_factory=list)
    ops: list[str] = field(default_factory=list)  # if none, each problem's own
    sizes: list[str] = field(default_factory=lambda: ["default"])
    params: dict[str, list[Any]] = field(default_factory=dict)
    options: dict[str, list[Any]] = field(default_factory=dict)
    dtypes: list[str] = field(default_factory=lambda: ["float64"])
    threads: list[int] = field(default_factory=lambda: [1])
    devices: list[str] = field(default_factory=lambda: ["cpu"])
    seed: int = 0
    env: dict[str, str] = field(default_factory=dict)
    timeout: float = DEFAULT_TIMEOUT_S
    max_memory: int | None = None
    check: bool = True
    tolerance: float | None = None
    surrogates: list[str] = field(default_factory=list)  # the names of custom rules
    quick: bool = False
    surface: Surface = "command"  # whose terms the messages use

    def __post_init__(self) -> None:
        if self.seed < 0:
            raise UsageError(f"--seed {self.seed}: give a whole number, 0 or more")
        if not 0 < self.timeout < math.inf:
            raise UsageError(f"--timeout {self.timeout:g}: give a number of seconds above 0")
        if self.tolerance is not None and not 0 < self.tolerance < 1:
            raise UsageError(
                f"--tolerance {self.tolerance:g}: give a relative error below 1, such as 1e-4"
            )
        if self.tolerance and not self.check:
            raise UsageError("--tolerance has no effect with --no-check: give only one of them")
        if any(count < 1 for count in self.threads):
            raise UsageError("--threads must be 1 or more")
