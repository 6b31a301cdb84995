"""Where each source was last read up to."""

import sqlalchemy as sa

from streams.storage.database import Database, upsert
from streams.storage.schema import cursors


def load_cursor(database: Database, name: str) -> int | None:
    with database.read() as connection:
        position: int | None = connection.scalar(sa.select(cursors.c.position).where(cursors.c.name == name))
        return position


def save_cursor(database: Database, name: str, position: int) -> None:
    with database.write() as connection:
        upsert(connection, cursors, [{"name": name, "position": position}])
