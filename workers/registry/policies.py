"""The policy that was applied to a live system, and the text of every version that has judged in it."""

import time

import msgspec
import structlog

from models.policy import Policy, PolicyFile, parse_policy
from streams.errors import Misconfigured
from streams.storage.kv import VersionedKV

TEXTS = "policy/text/"  # Keyed by version.
# The policy as data, with what it extends and the files that it names, so that neither can change it later.
RESOLVED = "policy/resolved/"
FILES = "policy/file/"  # Keyed by the fingerprint of each file that was stored.
APPLIED = "policy/applied/"  # Keyed by time, so that two simultaneous commands cannot overwrite each other.
STARTED = "policy/started"  # The version in the settings of the worker that started last.

log = structlog.get_logger()


class Application(msgspec.Struct, frozen=True):
    version: str
    at: float


class Policies:
    def __init__(self, kv: VersionedKV) -> None:
        self._kv = kv
        self._parsed: dict[str, Policy] = {}

    def applied(self) -> Policy | None:
        """The last policy that was applied and not rolled back."""
        history = self.history()
        return self.get(history[-1].version) if history else None

    def history(self) -> list[Application]:
        """Oldest first, without those that were rolled back."""
        return list(self._applications().values())

    def get(self, version: str) -> Policy | None:
        if version not in self._parsed:
            if resolved := self._kv.get(RESOLVED + version):
                self._parsed[version] = msgspec.json.decode(resolved, type=Policy)
            elif text := self.text(version):  # The first release stored only the text.
                self._parsed[version] = parse_policy(text)
        return self._parsed.get(version)

    def text(self, version: str) -> str | None:
        text = self._kv.get(TEXTS + version)
        return text.decode() if text else None

    def versions(self) -> list[str]:
        return [key.removeprefix(TEXTS) for key in self._kv.under(TEXTS)]

    def start_with(self, file: PolicyFile, *, chosen: bool) -> None:
        """Store a starting worker's policy, so that the policy of every decision can be read again."""
        version, applied = file.policy.version, self.applied()
        if chosen and applied and applied.version != version:
            # A file that was never seen is most likely an edit that its author expects to take effect.
            if not (self.text(version) or self._kv.get(FILES + file.fingerprint)):
                raise Misconfigured(
                    f"policy {applied.version} was applied here, and comes before {file.path};"
                    f" change it with `skysieve policy apply {file.path}`"
                )
            log.warning("an applied policy comes before the one given", applied=applied.version)
        if self._kv.get(STARTED) != version.encode():
            self._kv.update(_rows(file) | {STARTED: version.encode()})

    def of_the_workers(self) -> Policy | None:
        """The policy that the workers use, for a command that was not given their settings."""
        started = self._kv.get(STARTED)
        return self.applied() or (self.get(started.decode()) if started else None)

    def apply(self, file: PolicyFile) -> None:
        version, now = file.policy.version, time.time_ns()
        application = msgspec.msgpack.encode(Application(version, now / 1e9))
        self._kv.update(_rows(file) | {f"{APPLIED}{now}": application})

    def roll_back(self) -> None:
        """Undo the last application. After the first, each process has its own setting again."""
        if not (keys := list(self._applications())):
            raise Misconfigured("no policy has been applied here, so there is nothing to roll back")
        self._kv.delete(keys[-1])

    def _applications(self) -> dict[str, Application]:
        stored = self._kv.under(APPLIED).items()
        return {key: msgspec.msgpack.decode(value, type=Application) for key, value in stored}


def _rows(file: PolicyFile) -> dict[str, bytes]:
    """A trained head names the version of the part that models read, so that part is stored too."""
    policy = file.policy
    rows = {RESOLVED + each.version: msgspec.json.encode(each) for each in (policy, policy.for_models)}
    return rows | {
        TEXTS + policy.version: file.text.encode(),
        FILES + file.fingerprint: policy.version.encode(),
    }
