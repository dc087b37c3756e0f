"""A cluster's workers, as they come and go: which can race, and on which host each is."""

import contextlib
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gradmark import __version__
from gradmark.cluster import host
from gradmark.diagnostics import Diagnostic, diagnostic_of
from gradmark.errors import UsageError
from gradmark.results.record import environments

Environments = Sequence[Mapping[str, Any]]  # a host's, one for each side; the last is the head's


class WorkerRegistry:
    def __init__(
        self,
        client: Any,
        spec: host.RunSpec,
        ours: Mapping[str, Any],
        warn: Callable[[Diagnostic], None],
    ) -> None:
        """`ours` is the client's own environment, as the record has it."""
        self._client, self._spec, self._ours, self._warn = client, spec, ours, warn
        self._run = secrets.token_hex(8)
        self._refused: dict[str, Diagnostic] = {}  # by address
        self._said: set[Diagnostic] = set()
        self.environments: dict[str, Environments] = {}  # of the live workers, by address
        self.machines: dict[str, str] = {}  # a key for each one's machine, by address

    def token(self, address: str) -> str:
        return f"{self._run} {address}"

    def refresh(self) -> None:
        """Forget the workers that have gone, and take in those that have come."""
        live = set(self._client.nthreads())
        self.environments = {at: it for at, it in self.environments.items() if at in live}
        for address in sorted(live - self.environments.keys() - self._refused.keys()):
            self._register(address)
        if live and live <= self._refused.keys():
            raise UsageError(Diagnostic("no-worker-can-race", cause=self._refused[min(live)]))

    def forget(self, address: str) -> None:
        """If it lives, it is taken in afresh."""
        with contextlib.suppress(Exception):  # it has gone, and Dask clears its folder
            self._ask(address, host.close_run, self.token(address))
        del self.environments[address]

    def _register(self, address: str) -> None:
        try:
            # A function of ours might not be there to call, in another version.
            version = self._ask(address, eval, "__import__('gradmark').__version__")
            if version != __version__:
                raise ImportError(Diagnostic("other-gradmark", version=version))
            self.machines[address] = self._ask(address, host.machine_key)
            described = self._ask(address, host.open_run, self.token(address), self._spec)
        except Exception as error:  # noqa: BLE001 - whatever it raised there, the others may do
            if address in self._client.nthreads():
                self._refused[address] = Diagnostic(
                    "worker-cannot-race",
                    address=address,
                    version=__version__,
                    cause=diagnostic_of(error),
                )
                self._warn(self._refused[address])
            return
        self._compare(described[-1])
        self.environments[address] = described

    def _ask(self, address: str, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._client.run(function, *arguments, workers=[address])[address]

    def _compare(self, new: Mapping[str, Any]) -> None:
        versions = ({"versions": each["versions"]} for each in (self._ours, new))
        if found := environments.differences(*versions):
            self._say(Diagnostic("host-has-other-libraries", host=new["host"], differences=found))
        first = next((each[-1] for each in self.environments.values()), new)
        if environments.likeness(first) != environments.likeness(new):
            found = environments.differences(*map(environments.bearing_on_speed, (first, new)))
            hosts = [first["host"], new["host"]]
            self._say(Diagnostic("unlike-hosts", hosts=hosts, differences=found))

    def _say(self, warning: Diagnostic) -> None:
        if warning not in self._said:  # a host may have many workers
            self._said.add(warning)
            self._warn(warning)

    def close(self) -> None:
        for address in list(self.environments):
            self.forget(address)
