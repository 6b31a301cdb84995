"""Confirms the deletion of an account with its current PDS before the ledger erases anything.

Any PDS that ever hosted an account can announce its deletion, and a self-hosted author can come back after
announcing one. So an announcement waits in the database until `getRepoStatus` answers. A confirmed one keeps
its row, so that the account's return is noticed and its posts are judged again.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeGuard

import sqlalchemy as sa
import structlog
from msgspec.structs import replace

from streams.atproto.client import NetworkClient
from streams.atproto.frames import SourceEvent
from streams.atproto.http import FetchError
from streams.atproto.syntax import tid
from streams.events import Account, Delete, Post
from streams.ledger.archive import load_cases
from streams.ledger.case import Case
from streams.revs import is_local
from streams.sources.scope import Scope
from streams.storage.database import Database, insert_into, select_among
from streams.storage.schema import account_deletions as table
from streams.storage.schema import cases
from streams.times import DAY_S

CHECKS_AT_ONCE = 64
CHECK_TIMEOUT_S = 30
MIN_WAIT_S, MAX_WAIT_S = 5, 6 * 3600
GIVE_UP_S = 30 * DAY_S

log = structlog.get_logger()


@dataclass
class AccountDeletions:
    database: Database
    client: NetworkClient
    scope: Scope
    send: Callable[[Sequence[SourceEvent]], Awaitable[None]]  # Puts events on the bus.

    def hold_back(self, events: Sequence[SourceEvent], now: float) -> list[SourceEvent]:
        """Store the announced deletions, and return the other events. Call it before saving the cursor."""
        deleted = {each.did: each.rev for each in events if _is_deletion(each)}
        active = {e.did for e in events if isinstance(e, Post) or (isinstance(e, Account) and e.active)}
        with self.database.read() as connection:
            returned = [row.did for row in select_among(connection, table.c.did, active)]
        if deleted or returned:
            due = {"announced_at": now, "due_at": now}
            with self.database.write() as connection:
                connection.execute(table.update().where(table.c.did.in_(returned)).values(due))
                for did, rev in deleted.items():
                    insert = insert_into(connection, table).values(did=did, rev=rev, confirmed=False, **due)
                    connection.execute(
                        insert.on_conflict_do_update(index_elements=["did"], set_={"rev": rev, **due})
                    )
        return [each for each in events if not _is_deletion(each)]

    async def check_due(self, now: float) -> None:
        """Ask the PDSes of the accounts that are due. One that does not answer is asked again later."""
        query = table.select().where(table.c.due_at <= now).order_by(table.c.due_at).limit(CHECKS_AT_ONCE)
        rows = await asyncio.to_thread(self.database.rows, query)
        for error in await asyncio.gather(*(self._check(row, now) for row in rows), return_exceptions=True):
            if error:
                raise error

    async def _check(self, row: Any, now: float) -> None:
        # If a newer event has changed the row meanwhile, it stays due.
        unchanged = (table.c.did == row.did) & (table.c.due_at == row.due_at) & (table.c.rev == row.rev)
        due_at = None
        try:
            async with asyncio.timeout(CHECK_TIMEOUT_S):
                status = await self.client.account_status(row.did)
                if status == "deleted":
                    await self._write(table.update().where(table.c.did == row.did).values(confirmed=True))
                    await self.send([Account(did=row.did, rev=row.rev, active=False, status=status)])
                elif status == "active" or not row.confirmed:
                    if row.confirmed:
                        await self._restore(row.did, row.rev)
                    return await self._write(table.delete().where(unchanged))
        except (FetchError, TimeoutError) as error:
            log.info("deletion_unconfirmed", did=row.did, cause=str(error))
            if (waited_s := now - row.announced_at) < GIVE_UP_S:
                due_at = now + min(max(waited_s, MIN_WAIT_S), MAX_WAIT_S)
        return await self._write(table.update().where(unchanged).values(due_at=due_at))

    async def _restore(self, did: str, deleted_rev: str) -> None:
        """Fetch the posts that the deletion erased, and send them with a rev that outranks it."""
        rev = max(tid(time.time()), deleted_rev[:-1] + "z")  # The deletion may be ahead of our clock.
        await self.send([Account(did=did, rev=rev, active=True)])
        failure = None
        for case in await asyncio.to_thread(self._erased_cases, did, deleted_rev):
            try:
                post = await self.client.record(case.uri)
            except FetchError as error:  # It is tried again later, and must not hold up the other posts.
                failure = error
                continue
            if not post:
                await self.send([Delete(uri=case.uri, did=did, rev=rev)])
            elif case.revision or self.scope.admits(post):
                await self.send([replace(post, rev=rev, origin=case.origin, replayed=True)])
        if failure:
            raise failure

    def _erased_cases(self, did: str, deleted_rev: str) -> list[Case]:
        """Labelled ones come first. Those that an earlier try restored, or `forget` erased, are left out."""
        with self.database.read() as connection:
            found = [case for case in load_cases(connection, cases.c.did, [did]).values() if case.uri != did]
        erased = (case for case in found if case.latest_rev <= deleted_rev and not is_local(case.deleted_rev))
        return sorted(erased, key=lambda case: not case.ever_labelled)

    async def _write(self, statement: sa.Executable) -> None:
        await asyncio.to_thread(self.database.execute, statement)


def _is_deletion(event: SourceEvent) -> TypeGuard[Account]:
    return isinstance(event, Account) and not event.active and event.status == "deleted"
