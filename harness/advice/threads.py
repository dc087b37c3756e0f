"""How many threads the user's own process runs a framework with."""

import os
import pkgutil
import sys
from collections.abc import Mapping

import psutil

from gradmark.backends.traits import Family
from gradmark.processes.cores import core_allowance


def by_default(family: Family) -> int:
    """If nothing limits them."""
    cores = core_allowance()
    if family.threads.skips_hyperthreads:
        return min(cores, psutil.cpu_count(logical=False) or cores)
    return cores


def as_the_user_runs(family: Family, env: Mapping[str, str], is_users_process: bool) -> int:
    """`env` has the variables that were given for the workers."""
    threads, variables = family.threads, {**os.environ, **env}
    is_given = not env.keys().isdisjoint(threads.variables)
    if is_users_process and threads.getter and family.name in sys.modules and not is_given:
        return min(int(pkgutil.resolve_name(threads.getter)()), core_allowance())
    for name in threads.variables:
        count = variables.get(name, "").partition(",")[0].strip()  # OpenMP has one for each level
        if count.isdecimal() and int(count) > 0:
            return min(int(count), core_allowance())
    return by_default(family)
