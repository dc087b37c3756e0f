"""`bench install`."""

import sys
from collections.abc import Sequence

from gradmark.backends.catalogue import BACKENDS
from gradmark.backends.environments.installed import installation_of
from gradmark.backends.environments.interpreter import interpreter_at
from gradmark.backends.traits import Family
from gradmark.errors import UsageError, unknown
from gradmark.installing.installer import Installer
from gradmark.processes.environment import python_named
from gradmark.reports.text.labels import plain
from gradmark.results.record.redaction import without_passwords


def install(
    names: Sequence[str], python: str | None, upgrade: bool, remove: bool, dry_run: bool
) -> None:
    if upgrade and remove:
        raise UsageError("give either --upgrade or --remove")
    executable = sys.executable if python is None else python_named("--python", python)
    try:
        interpreter = interpreter_at(executable)
    except OSError as error:
        raise UsageError(f"--python {python!r} cannot be used: {error}") from None
    families = _families(names)
    for family in families:
        if not family.packages and (upgrade or remove or installation_of(family, executable).lack):
            raise UsageError(
                f"{family.name} belongs in your own environment, which bench install never "
                f"changes. Use that environment's installer, as in: {family.install}"
            )
    for family in families:
        installer = Installer(family, interpreter, _say, dry_run)
        if remove:
            installer.remove()
            continue
        try:
            installer.install(upgrade)
        except KeyboardInterrupt:
            _say(f"Stopped before {family.name} was complete. Run the same command to finish.")
            raise


def _families(given: Sequence[str]) -> list[Family]:
    """Each is named by itself, or by one of its backends."""
    known: dict[str, Family] = {}
    for backend in BACKENDS.values():
        known |= dict.fromkeys([backend.family.name, backend.name], backend.family)
    names = [name.strip() for each in given for name in each.split(",")]
    offered = dict.fromkeys(it.name for it in known.values() if it.packages)
    if not names:
        raise UsageError(f"say what to install: {', '.join(offered)}")
    for name in names:
        if name not in known:
            raise unknown("family", name, offered)
    return list({known[name].name: known[name] for name in names}.values())


def _say(text: str) -> None:
    # A log must have it before the download starts.
    print(plain(without_passwords(text)), flush=True)
