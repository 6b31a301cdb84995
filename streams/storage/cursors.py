"""The position up to which each source has been read."""

import sqlalchemy as sa

from streams.storage.database import Database, upsert
from streams.storage.schema import cursors


def load_cursor(database: Database, name: str) -> int | None:
    position: int | None = database.scalar(sa.select(cursors.c.position).where(cursors.c.name == name))
    return position


def save_cursor(database: Database, name: str, position: int) -> None:
    with database.write() as connection:
        upsert(connection, cursors, [{"name": name, "position": position}])
