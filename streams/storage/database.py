"""Opening the database, bringing its schema up to date, and transactions."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from streams.errors import Misconfigured, Unavailable
from streams.storage.sqlite import ROWS_AT_ONCE, connect

MIGRATIONS = Path(__file__).with_name("migrations")
MAX_PARAMETERS = 5000
FROZEN_MS = 60_000  # PostgreSQL rolls back a transaction that is idle this long, which frees its locks.


class Database:
    """Every call blocks, and raises `Unavailable` while the database cannot be reached."""

    def __init__(self, location: Path | str) -> None:
        if isinstance(location, Path):
            self.engine = _sqlite_engine(location)
            # Writers share one connection. Its cache stays warm, and SQLite's busy handler is not fair.
            self._writer = _sqlite_engine(location, pool_size=1, max_overflow=0, pool_timeout=None)
            sa.event.listen(self.engine, "engine_disposed", lambda _: self._writer.dispose())
        else:
            try:
                self.engine = sa.create_engine(location, pool_pre_ping=True, hide_parameters=True)
                self._writer = self.engine
            except (sa.exc.ArgumentError, ImportError, ValueError) as error:
                raise Misconfigured(f"setting database: {error}; see docs/settings.md") from error
        try:
            self._migrate()
        except sa.exc.DatabaseError as error:
            raise Misconfigured(
                f"the database cannot be opened: {str(error.orig).splitlines()[0]}"
            ) from error

    def read(self) -> AbstractContextManager[sa.Connection]:
        return _transaction(self.engine)

    @contextmanager
    def write(self, locks: Iterable[str] = ()) -> Iterator[sa.Connection]:
        """Open a transaction that excludes every other writer that names one of the same `locks`."""
        with _transaction(self._writer) as connection:
            if connection.dialect.name == "sqlite":
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.exec_driver_sql(f"SET LOCAL idle_in_transaction_session_timeout = {FROZEN_MS}")
            lock(connection, locks)
            yield connection

    def rows(self, query: sa.Executable) -> Sequence[sa.Row[Any]]:
        with self.read() as connection:
            return connection.execute(query).all()

    def scalar(self, query: sa.Executable) -> Any:
        """The first column of the first row, or None."""
        with self.read() as connection:
            return connection.scalar(query)

    def delete(self, table: sa.Table, *conditions: sa.ColumnElement[bool]) -> None:
        with self.write() as connection:
            connection.execute(table.delete().where(*conditions))

    def _migrate(self) -> None:
        known = sorted(script.name.partition("_")[0] for script in (MIGRATIONS / "versions").glob("*.py"))
        with self.read() as connection:
            started = sa.inspect(connection).has_table("alembic_version")
            current = connection.scalar(sa.text("SELECT * FROM alembic_version")) if started else None
        if current == known[-1]:
            return
        if current and current not in known:
            raise Misconfigured("the database was written by a newer skysieve: upgrade this one")

        from alembic import command, config  # Slow to import, and seldom needed.

        with self.write(["migrations"]) as connection:
            settings = config.Config(attributes={"connection": connection})
            settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
            command.upgrade(settings, "head")


def _sqlite_engine(path: Path, **pool: int | None) -> sa.Engine:
    engine = sa.create_engine(
        "sqlite://",
        creator=lambda: connect(path),
        poolclass=sa.QueuePool,
        insertmanyvalues_page_size=ROWS_AT_ONCE,
        hide_parameters=True,
        **pool,
    )
    engine.dialect.use_insertmanyvalues_wo_returning = True
    return engine


@contextmanager
def _transaction(engine: sa.Engine) -> Iterator[sa.Connection]:
    try:
        with engine.begin() as connection:
            yield connection
    except sa.exc.DBAPIError as error:
        if error.connection_invalidated or isinstance(error, sa.exc.OperationalError | sa.exc.InterfaceError):
            raise Unavailable(f"database: {str(error.orig).splitlines()[0]}") from error
        raise


# Taken in order, so that writers cannot deadlock, and folded, as PostgreSQL has room for few locks.
_ADVISORY_LOCKS = sa.text(
    "SELECT pg_advisory_xact_lock(slot) FROM"
    " (SELECT DISTINCT hashtext(name) % 256 AS slot FROM unnest(CAST(:names AS text[])) AS name ORDER BY 1) s"
)


def lock(connection: sa.Connection, names: Iterable[str]) -> None:
    """Hold the names until the transaction ends. SQLite has one writer anyway."""
    if names and connection.dialect.name == "postgresql":
        connection.execute(_ADVISORY_LOCKS, {"names": list(names)})


def insert_into(connection: sa.Connection, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that supports ON CONFLICT in the connection's dialect."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def upsert(connection: sa.Connection, table: sa.Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Insert whole rows, replacing those with the same primary key."""
    if rows:
        insert = insert_into(connection, table)
        others = {column.name: insert.excluded[column.name] for column in table.c if not column.primary_key}
        connection.execute(insert.on_conflict_do_update(index_elements=table.primary_key, set_=others), rows)


def among(column: sa.ColumnElement[Any], values: Iterable[Any]) -> Iterator[sa.ColumnElement[bool]]:
    """Yield `column IN values` in chunks that stay under the limit on a statement's parameters."""
    values = list(values)
    for start in range(0, len(values), MAX_PARAMETERS):
        yield column.in_(values[start : start + MAX_PARAMETERS])


def select_among(connection: sa.Connection, column: sa.Column[Any], values: Iterable[Any]) -> Iterator[Any]:
    """Yield the whole rows whose `column` is one of the values."""
    for condition in among(column, values):
        yield from connection.execute(column.table.select().where(condition))


def delete_among(connection: sa.Connection, column: sa.Column[Any], values: Iterable[Any]) -> None:
    for condition in among(column, values):
        connection.execute(column.table.delete().where(condition))
