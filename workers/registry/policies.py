"""The policy that was applied to a live system, and the text of every version that has judged in it."""

import math
import time

import msgspec
import structlog

from models.policy import Policy, PolicyFile, parse_policy
from streams.errors import Misconfigured
from streams.storage.kv import VersionedKV

TEXTS = "policy/text/"  # In `resources.kv`, by version.
APPLIED = "policy/applied/"  # By the moment, so that two commands at once lose nothing.
STARTED = "policy/started"  # The version in the settings of the worker that started last.
STALE_S = 2

log = structlog.get_logger()


class Application(msgspec.Struct, frozen=True):
    version: str
    at: float


class Policies:
    def __init__(self, shared: VersionedKV) -> None:
        self._shared = shared
        self._parsed: dict[str, Policy] = {}
        self._applied: Policy | None = None
        self._looked_at = -math.inf

    def applied(self) -> Policy | None:
        """The last one applied and not rolled back, as of the last few seconds."""
        if time.monotonic() > self._looked_at + STALE_S:
            history = self.history()
            self._applied = self.get(history[-1].version) if history else None
            self._looked_at = time.monotonic()
        return self._applied

    def history(self) -> list[Application]:
        """Oldest first, without those that were rolled back."""
        return list(self._applications().values())

    def get(self, version: str) -> Policy | None:
        if version not in self._parsed and (text := self.text(version)):
            self._parsed[version] = parse_policy(text)
        return self._parsed.get(version)

    def text(self, version: str) -> str | None:
        text = self._shared.get(TEXTS + version)
        return text.decode() if text else None

    def versions(self) -> list[str]:
        return [key.removeprefix(TEXTS) for key in self._shared.under(TEXTS)]

    def start_with(self, file: PolicyFile, *, chosen: bool) -> None:
        """Keep the text that a starting worker may judge by. An applied policy comes before it."""
        version, applied = file.policy.version, self.applied()
        if chosen and applied and applied.version != version:
            if self.text(version) is None:  # Most likely an edit that its author expects to take effect.
                raise Misconfigured(
                    f"policy {applied.version} was applied here, and comes before {file.path};"
                    f" change it with `skysieve policy apply {file.path}`"
                )
            log.warning("an applied policy comes before the one given", applied=applied.version)
        if self._shared.get(STARTED) != version.encode():
            self._shared.update({TEXTS + version: file.text.encode(), STARTED: version.encode()})

    def of_the_workers(self) -> Policy | None:
        """What they judge by, for a command that was not given their settings."""
        started = self._shared.get(STARTED)
        return self.applied() or (self.get(started.decode()) if started else None)

    def apply(self, file: PolicyFile) -> None:
        version, now = file.policy.version, time.time_ns()
        application = msgspec.msgpack.encode(Application(version, now / 1e9))
        self._shared.update({TEXTS + version: file.text.encode(), f"{APPLIED}{now}": application})
        self._looked_at = -math.inf

    def roll_back(self) -> None:
        """Undo the last application. After the first, each process has its own setting again."""
        if not (keys := list(self._applications())):
            raise Misconfigured("no policy has been applied here, so there is nothing to roll back")
        self._shared.delete(keys[-1])
        self._looked_at = -math.inf

    def _applications(self) -> dict[str, Application]:
        stored = self._shared.under(APPLIED).items()
        return {key: msgspec.msgpack.decode(value, type=Application) for key, value in stored}
