"""The rounds of a labeler that works through Ozone: hear the moderators, then send what is due."""

import asyncio
import math
import time
from collections.abc import Callable

from streams.atproto.session import Session, XrpcError
from streams.bus import Bus
from streams.errors import Misconfigured, Unavailable
from streams.labeler.directory import Directory
from streams.labeler.log import LabelLog
from workers.resources import Resources
from workers.services.labeler.account import LabelerAccount, check_did
from workers.services.labeler.moderators import Moderators
from workers.services.labeler.ozone import Ozone

LISTEN_EVERY_S = 2
LOG_IN_EVERY_S = 600  # A PDS allows 300 a day.


class OzoneLink:
    def __init__(self, resources: Resources, account: LabelerAccount, bus: Bus, directory: Directory) -> None:
        if not (password := resources.settings.ozone_password):
            raise Misconfigured("the setting ozone needs ozone_password, that of a moderator's account")
        self.trouble: str | None = None
        self._resources, self._account, self._bus, self._directory = resources, account, bus, directory
        self._moderator, self._password = (
            check_did(resources.settings.ozone_moderator or account.did),
            password,
        )
        self._logged_in_at = self._listened_at = -math.inf

    async def log_in(self) -> None:
        """Raises `Misconfigured` for a wrong password."""
        identity = await self._directory.identity(self._moderator)
        self._logged_in_at, loopback = time.monotonic(), self._resources.settings.allow_loopback
        session = await asyncio.to_thread(Session, identity, self._password.get_secret_value(), loopback)
        self._ozone = Ozone(self._resources, self._account, session, self._moderator)
        self._moderators = await asyncio.to_thread(Moderators, self._resources, self._ozone)

    async def round(self, labels: LabelLog | None, send_one: Callable[[], int]) -> None:
        """A shadow has no `labels`, and only listens. After a refusal, all waits and nothing is lost."""
        try:
            if self.trouble and time.monotonic() > self._logged_in_at + LOG_IN_EVERY_S:
                await self.log_in()
            if time.monotonic() > self._listened_at + LISTEN_EVERY_S:
                await self._bus.send(await asyncio.to_thread(self._moderators.rulings))
                await asyncio.to_thread(self._moderators.sent)
                if labels:
                    await asyncio.to_thread(self._ozone.refer)
                self._listened_at = time.monotonic()
            if labels:
                await asyncio.to_thread(self._send, labels, send_one)
        except (XrpcError, Unavailable) as error:
            self.trouble = str(error)
            raise Unavailable(self.trouble) from error
        self.trouble = None

    def _send(self, labels: LabelLog, send_one: Callable[[], int]) -> None:
        """One at a time, so that while Ozone is away the rest wait in the outbox, and can be withdrawn."""
        self._ozone.deliver(labels)
        while time.monotonic() < self._listened_at + LISTEN_EVERY_S and send_one():
            self._ozone.deliver(labels)
