"""What is said of a gate, a bisection and a cluster."""

from gradmark.diagnostics.surfaces import BySurface
from gradmark.diagnostics.templates import Templates

_THE_WORKING_TREES = (
    "{path}, which is the working tree's file. Pass the path as a parameter, or make it from "
    "__file__"
)

TEMPLATES: Templates = {
    # Files that a side or a host does not have
    "looked-for-file": "it looked for '{path}', and found none",
    "unreadable-file": "cannot read {path}: {why}. Check the path, or save it again",
    "some-paths": "{paths}{others: and %s more}",
    "name-the-file": (
        "name it by a parameter, or put files = [{entry}] under [tool.gradmark] in {settings}"
    ),
    "side-lacks-file": "{side} lacks {path}, which only the working tree has. {remedy} {evidence}",
    "side-ran-without-files": "{side} ran without {paths}, which its source mentions. {remedy}",
    "build-it-there": "Build it in {folder}, or copy it there.",
    "name-or-build-it": (
        "If every commit may use today's version, {how}. If it is built from tracked files, a copy "
        "would hide their changes: build it in the problem's file, or build a base yourself and "
        "give its folder to `bench gate {option:base}`."
    ),
    "ignored-by-git": "Git ignores it",
    "failed-for-the-file": "It said: {cause}",
    "mentioned-and-failed": "Its source names that path, and it failed: {cause}",
    "mentioned-and-differs": (
        "Its source names that path, and the sides differ in their inputs or values."
    ),
    "changed-working-file": "{side} tried to change " + _THE_WORKING_TREES,
    "read-working-file": "{side} tried to read " + _THE_WORKING_TREES,
    "read-unnamed-file": (
        "{side} tried to read "
        + _THE_WORKING_TREES
        + ". If both sides may read it, name it in `files` under [tool.gradmark]"
    ),
    # Thresholds, and why a metric is undecided
    "bad-thresholds": "{file}: {cause}",
    "no-common-meter": "the sides have no common way to measure it, so install memray for both",
    "near-threshold": "it is too near its threshold for this noise, so move the threshold",
    "regressed-before-decided": (
        "about {needed} processes a side would decide it, but the cell had regressed after "
        "{processes}"
    ),
    "needs-more-processes": (
        "about {needed} processes a side would decide it, and it had {processes}, so raise "
        "{option:budget} by {more_s} s"
    ),
    # Where a regression is
    "not-profiled": "it could not be profiled: {cause}",
    "profiled-nothing": "its profiler saw no operation",
    # A bisection
    "cell-in-neither-revision": "neither revision has this cell",
    "release-not-found": (
        "{package} {version} cannot be had: check the name, the version and your index. {cause}"
    ),
    # A cluster's files
    "too-much-to-send": (
        "the problem's files come to {size:bytes}, too much to send to the workers: use a sample "
        "of the data"
    ),
    "files-left-behind": (
        "{count:,} files, such as {first}, are too much to send to the workers. If the problem "
        "reads one, {how}"
    ),
    "folder-sent-whole": "a parameter names {paths}, so the workers get all its files",
    "mentioned-files-not-sent": (
        "the problem's source mentions {paths}, which the workers do not get. If it is needed, "
        "{how}"
    ),
    "file-not-sent": "{cause}. The workers did not get {path}: {how}",
    # A cluster's scheduler and workers
    "scheduler-unreachable": (
        "cannot reach a Dask scheduler at {address} ({why}): check the address, such as "
        "tcp://HOST:8786, and that `dask scheduler` runs there"
    ),
    "scheduler-gone": "the scheduler is gone ({why}). Finished races are stored: {remedy}",
    "waiting-for-workers": "the cluster has no workers: waiting up to {timeout_s:g} s",
    "no-worker-came": (
        "no worker came in {timeout_s:g} s: start some with `dask worker`, and {remedy}"
    ),
    "finish-the-run": BySurface(
        "go on with --resume {path}",
        python="call it again, or open the finished races with gradmark.load({path!r})",
    ),
    "gate-again": "run the gate again",
    "no-worker-can-race": "no worker can race: {cause}",
    "worker-cannot-race": (
        "the worker {address} cannot run gradmark {version} ({cause}): install that in its "
        "environment"
    ),
    "other-gradmark": "it has gradmark {version}",
    "host-has-other-libraries": "{host} has other libraries than this client: {differences:join; }",
    "unlike-hosts": (
        "{hosts:and} are unlike ({differences:join; }), so no curve will join their cells"
    ),
    "worker-gone": "the worker {address} is gone",
    "worker-failed": "the worker {address} failed ({why})",
    "race-runs-again": "{cause}: its race runs again",
    "race-lost": "its race was lost {tries} times, and last {cause}: see Dask's log",
}
