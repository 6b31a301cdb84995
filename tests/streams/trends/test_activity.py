import sqlalchemy as sa

from streams.ledger.groups import Activity
from streams.storage.database import upsert
from streams.storage.schema import activity as table
from streams.trends import activity


def test_activity_expires_in_steps(database, monkeypatch):
    rows = [Activity(str(n), "key", n, "1", "c", "d", True)._asdict() | {"expires_at": n} for n in range(20)]
    with database.write() as connection:
        upsert(connection, table, rows)
    left, delete = [len(rows)], database.delete

    def counting(*arguments):
        delete(*arguments)
        left.append(database.scalar(sa.select(sa.func.count()).select_from(table)))

    monkeypatch.setattr(database, "delete", counting)
    monkeypatch.setattr(activity, "EXPIRE_AT_ONCE", 4)
    activity.expire_activity(database, 17)
    assert left == [20, 15, 10, 5, 3]
