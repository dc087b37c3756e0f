"""A tiny process that outlives the driver to clean up after it, even after `kill -9`.

It is told of each worker over a pipe. When the driver ends, for whatever reason, it kills the
workers that are left, with their children, and removes the scratch folder.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import threading
import time

POLL_S = 0.5


class Reaper:
    def __init__(self, scratch: os.PathLike[str]) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, scratch, str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,  # out of reach of a Ctrl-C, and of a kill of our group
        )

    def watch(self, group: int) -> None:
        self._tell(group)

    def forget(self, group: int) -> None:
        self._tell(-group)

    def _tell(self, number: int) -> None:
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(b"%d\n" % number)

    def close(self) -> None:
        """Told in words, since a process that the caller forked may hold the pipe open."""
        self._process.communicate(b"0\n")


def signal_group(group: int, number: signal.Signals) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):  # it has ended already
        os.killpg(group, number)


def _listen(groups: set[int]) -> None:
    for number in map(int, sys.stdin):
        if number > 0:
            groups.add(number)
        elif number < 0:
            groups.discard(-number)
        else:
            return


def _reap(scratch: str, driver: int) -> None:
    groups: set[int] = set()
    listener = threading.Thread(target=_listen, args=[groups], daemon=True)
    listener.start()
    while listener.is_alive() and os.getppid() == driver:  # the driver's forks hold the pipe open
        listener.join(POLL_S)
    listener.join(POLL_S)  # for the driver's last words
    for group in list(groups):
        signal_group(group, signal.SIGKILL)
    if groups:
        time.sleep(0.2)  # until they have stopped writing there
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    _reap(sys.argv[1], int(sys.argv[2]))
