"""When to look again at an account whose label expires. Time and the policy change it without any event."""

from collections.abc import Iterable
from datetime import datetime

import sqlalchemy as sa

from streams.ledger.case import Case
from streams.storage.database import Database, among, delete_among, upsert
from streams.storage.schema import account_checks

CHECK_EVERY_S = 600
AT_ONCE = 5000

_c = account_checks.c


def schedule(connection: sa.Connection, accounts: Iterable[Case], now: float) -> None:
    rows, done = [], []
    for case in accounts:
        if expiries := [label.exp for claim in case.claims for label in claim.draft.labels if label.exp]:
            first = datetime.fromisoformat(min(expiries)).timestamp()
            rows.append({"did": case.uri, "due_at": min(first, now + CHECK_EVERY_S)})
        else:
            done.append(case.uri)
    upsert(connection, account_checks, rows)
    delete_among(connection, _c.did, done)


def bring_forward(connection: sa.Connection, dids: Iterable[str]) -> None:
    for these in among(_c.did, dids):
        connection.execute(account_checks.update().where(these).values(due_at=0))


def due(database: Database, now: float) -> list[str]:
    query = sa.select(_c.did).where(_c.due_at <= now).order_by(_c.due_at).limit(AT_ONCE)
    return [row.did for row in database.rows(query)]
