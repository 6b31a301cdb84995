"""The loop of a labeler that works through Ozone: read the moderators' actions, then send what is due."""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from streams.atproto.session import Session, XrpcError
from streams.atproto.syntax import check_did
from streams.bus import Bus
from streams.errors import Misconfigured, Unavailable
from streams.labeler.log import LabelLog
from streams.ledger.writer import LedgerWriter
from streams.topics import Message
from workers.services.labeler.account import LabelerAccount
from workers.services.labeler.moderators import Moderators
from workers.services.labeler.ozone import Ozone
from workers.settings import Settings

POLL_EVERY_S = 2
RETRY_EVERY_S = 600
LOG_IN_EVERY_S = 600  # A PDS allows 300 logins a day.


@dataclass
class OzoneLink:
    settings: Settings
    account: LabelerAccount
    rule: Callable[..., Message]
    ledger: LedgerWriter
    trouble: str | None = None  # Why the last exchange failed.
    logged_in_at: float = -math.inf
    polled_at: float = -math.inf
    retried_at: float = -math.inf

    async def log_in(self) -> None:
        """Raises `Misconfigured` for a missing or wrong password."""
        if not (password := self.settings.ozone_password):
            raise Misconfigured("the setting ozone needs ozone_password, that of a moderator's account")
        moderator = await self.account.client.identity(
            check_did(self.settings.ozone_moderator or self.account.did)
        )
        self.logged_in_at, loopback = time.monotonic(), self.settings.allow_loopback
        session = await asyncio.to_thread(Session, moderator, password.get_secret_value(), loopback)
        self._ozone = Ozone(self.account, session, moderator.did)
        self._moderators = await asyncio.to_thread(Moderators, self._ozone, self.rule)

    async def exchange(self, bus: Bus, labels: LabelLog | None, send_one: Callable[[], int]) -> None:
        """A shadow has no `labels`, and only reads. A failure raises `Unavailable`, and loses nothing."""
        try:
            if self.trouble and time.monotonic() > self.logged_in_at + LOG_IN_EVERY_S:
                await self.log_in()
            if time.monotonic() > self.polled_at + POLL_EVERY_S:
                await self.ledger.submit(await asyncio.to_thread(self._moderators.rulings), bus)
                await asyncio.to_thread(self._moderators.sent)
                if labels:
                    await asyncio.to_thread(self._ozone.refer, self.settings.ozone_reports_per_day)
                self.polled_at = time.monotonic()
            if labels:
                await asyncio.to_thread(self._send, labels, send_one)
        except (XrpcError, Unavailable) as error:
            self.trouble = str(error)
            raise Unavailable(self.trouble) from error
        self.trouble = None

    def _send(self, labels: LabelLog, send_one: Callable[[], int]) -> None:
        """One at a time, so that while Ozone is down the rest wait in the outbox, and can be withdrawn."""
        self._ozone.deliver(labels)
        if time.monotonic() > self.retried_at + RETRY_EVERY_S:
            self._ozone.retry_refused(labels)
            self.retried_at = time.monotonic()
        while time.monotonic() < self.polled_at + POLL_EVERY_S and send_one():
            self._ozone.deliver(labels)
