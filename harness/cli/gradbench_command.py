"""`bench gradbench`."""

import sys

from gradmark.backends.catalogue import BACKENDS
from gradmark.backends.settings import Settings
from gradmark.errors import UsageError, unknown
from gradmark.gradbench import Tool
from gradmark.measuring import Setup
from gradmark.plan import parsing
from gradmark.plan.selection import Selection
from gradmark.processes.cores import core_allowance
from gradmark.reports.text.progress import say


def serve(backend: str, threads: int, timeout: float, max_memory: str | None, setup: Setup) -> None:
    """Until standard input ends."""
    if backend not in BACKENDS:
        raise unknown("backend", backend, BACKENDS)
    if threads > (cores := core_allowance()):
        raise UsageError(f"this machine has {cores} cores: use fewer --threads")
    limit = None if max_memory is None else parsing.byte_count("--max-memory", max_memory)
    with setup.open_pool(Selection(threads=[threads], timeout=timeout, max_memory=limit)) as pool:
        tool = Tool(Settings(BACKENDS[backend], threads=threads), pool, say)
        for line in sys.stdin.buffer:
            if not line.isspace():
                sys.stdout.buffer.write(tool.reply_to(line))
                sys.stdout.buffer.flush()
