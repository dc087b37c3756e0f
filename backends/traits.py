"""What a backend and its framework declare of themselves."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from gradmark.problems.dtypes import FULL

Mode = Literal["reverse", "forward", "rule"]


@dataclass(frozen=True)
class Threads:
    """What decides how many threads a framework takes in a user's own process."""

    variables: tuple[str, ...] = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS")
    getter: str | None = None  # "module:function", if a program can change the count
    skips_hyperthreads: bool = False


@dataclass(frozen=True)
class Family:
    """A framework. `name` is what is imported, and what `using=` calls it."""

    name: str
    adapter: str  # "module:class"
    install: str
    has_xp: bool = True
    devices: tuple[str, ...] = ("cpu",)
    # Modules that are safe to import before a fork. Without any, each worker starts afresh.
    preload: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = FULL
    can_autocast: bool = False
    inspector: str = "gradmark.backends.inspection:Inspector"
    has_checkpoint_policies: bool = False
    spelling: str = "gradmark.backends.spelling:Spelling"  # of advice's lines to paste
    can_accelerate: bool = False  # `gradmark.accelerate` takes its code
    can_batch: bool = False  # it has a vmap that is no loop
    threads: Threads = Threads()  # of `variables`, the first that is set counts
    # The requirements that `bench install` puts into an environment of the family's own.
    # A family that has any stays out of `all` until it is installed.
    packages: tuple[str, ...] = ()
    module: str | None = None  # what is imported, if that is not its name

    @property
    def top_module(self) -> str:
        return (self.module or self.name).partition(".")[0]


@dataclass(frozen=True)
class Backend:
    name: str
    family: Family
    mode: Mode
    summary: str
    compiled: bool = False
    can_be_dynamic: bool = False  # its compiler can leave shapes open: --option dynamic
    slow_start: bool = False  # started first, so that the others start meanwhile
    environment: Mapping[str, str] = field(default_factory=dict)  # defaults for its workers
    # Folders that outlive a run, by the environment variable that names each.
    lasting_folders: Mapping[str, str] = field(default_factory=dict)
    preload: tuple[str, ...] = ()  # beyond its family's
    has_patches: bool = False  # gradmark's own, which --option patches applies
    operators: tuple[str, ...] | None = None  # if it has only some
    reads: tuple[str, ...] | None = None  # the frameworks whose code it runs, if not its family

    def runs(self, using: str | None) -> bool:
        """Whether it can run a function with that `using=`."""
        return using in (self.reads or [self.family.name]) if using else self.family.has_xp
