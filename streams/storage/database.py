"""Opening the database, bringing its schema up to date, and transactions."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa
from cachetools import cached
from sqlalchemy.dialects import sqlite

from streams.errors import Misconfigured, Unavailable
from streams.storage.compression import CorruptRecord
from streams.storage.schema import locks as lock_rows
from streams.storage.schema import metadata
from streams.storage.sqlite import compact, connect, multi_row, translating_errors

if TYPE_CHECKING:
    from sqlalchemy.dialects import postgresql

MIGRATIONS = Path(__file__).with_name("migrations")
MAX_PARAMETERS = 1000  # The limit is higher, but the driver caches each statement with its parameters.
CONNECTIONS = 2  # Each process keeps this many open to PostgreSQL. Any more last for one transaction.
FROZEN_MS = 60_000  # PostgreSQL rolls back a transaction that is idle this long, which frees its locks.

_CORRUPT_OR_FORBIDDEN = ("XX001", "XX002", "42501")
_READ_ONLY = "25006"  # A standby answers so during a fail-over.
_INSERT_LOCKS = sa.text(  # In order, so that writers cannot deadlock.
    "INSERT INTO locks SELECT DISTINCT hashtextextended(name, 0) FROM unnest(CAST(:names AS text[])) AS name"
    " ORDER BY 1 RETURNING name"
)


class Database:
    """Every call blocks, and raises `Unavailable` while the database cannot be reached."""

    def __init__(self, location: Path | str) -> None:
        if isinstance(location, str) and location.startswith("sqlite:///"):
            location = Path(location.removeprefix("sqlite:///"))
        self._file = location if isinstance(location, Path) else None
        if isinstance(location, Path):
            self.engine = _sqlite_engine(location)
            # Writers share one connection. Its cache stays warm, and SQLite's busy handler is not fair.
            self._writer = _sqlite_engine(
                location, writer=True, pool_size=1, max_overflow=0, pool_timeout=None
            )
            sa.event.listen(self.engine, "engine_disposed", lambda _: self._writer.dispose())
        else:
            try:
                self.engine = sa.create_engine(
                    location, pool_size=CONNECTIONS, pool_pre_ping=True, hide_parameters=True
                )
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
        return self._transaction(self.engine)

    @contextmanager
    def write(self, locks: Iterable[str] = ()) -> Iterator[sa.Connection]:
        """Open a transaction that excludes every other writer that names one of the same `locks`."""
        with self._transaction(self._writer) as connection:
            if connection.dialect.name == "sqlite":
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.exec_driver_sql(f"SET LOCAL idle_in_transaction_session_timeout = {FROZEN_MS}")
            lock(connection, locks)
            yield connection

    def rows(self, query: sa.Executable) -> Sequence[Any]:
        with self.read() as connection:
            return connection.execute(query).all()

    def scalar(self, query: sa.Executable) -> Any:
        """The first column of the first row, or None."""
        with self.read() as connection:
            return connection.scalar(query)

    def execute(self, statement: sa.Executable) -> None:
        with self.write() as connection:
            connection.execute(statement)

    def delete(self, table: sa.Table, *conditions: sa.ColumnElement[bool]) -> None:
        self.execute(table.delete().where(*conditions))

    def compact(self) -> bool:
        """Give back some free disk space, and return whether there is more. PostgreSQL has autovacuum."""
        return compact(self._file) if self._file else False

    @contextmanager
    def _transaction(self, engine: sa.Engine) -> Iterator[sa.Connection]:
        errors = translating_errors(self._file) if self._file else _translating_postgresql_errors()
        with errors, engine.begin() as connection:
            yield connection

    def _migrate(self) -> None:
        known = sorted(script.name.partition("_")[0] for script in (MIGRATIONS / "versions").glob("*.py"))
        with self.read() as connection:
            if _schema_version(connection) == known[-1]:
                return
        with self.write() as connection:
            if not self._file:  # The table `locks` may not exist yet.
                connection.execute(sa.text("SELECT pg_advisory_xact_lock(hashtext('migrations'))"))
            current = _schema_version(connection)
            if current is None:
                metadata.create_all(connection)
                connection.exec_driver_sql(
                    "CREATE TABLE alembic_version (version_num VARCHAR(32) PRIMARY KEY)"
                )
                connection.execute(sa.text("INSERT INTO alembic_version VALUES (:new)"), {"new": known[-1]})
            elif current in known:
                from alembic import command, config  # Slow to import, and seldom needed.

                settings = config.Config(attributes={"connection": connection})
                settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
                command.upgrade(settings, "head")
            else:
                raise Misconfigured("the database was written by a newer skysieve: upgrade this one")


def _schema_version(connection: sa.Connection) -> str | None:
    exists = sa.inspect(connection).has_table("alembic_version")
    return connection.scalar(sa.text("SELECT * FROM alembic_version")) if exists else None


def _sqlite_engine(path: Path, *, writer: bool = False, **pool: int | None) -> sa.Engine:
    creator = partial(connect, path, writer=writer)
    return sa.create_engine(
        "sqlite://", creator=creator, poolclass=sa.QueuePool, hide_parameters=True, **pool
    )


@contextmanager
def _translating_postgresql_errors() -> Iterator[None]:
    try:
        yield
    except CorruptRecord as error:
        raise Misconfigured(f"the database is damaged ({error}); restore it from a backup") from error
    except sa.exc.DBAPIError as error:
        cause, state = f"database: {str(error.orig).splitlines()[0]}", getattr(error.orig, "sqlstate", None)
        if state in _CORRUPT_OR_FORBIDDEN:
            raise Misconfigured(cause) from error
        away = isinstance(error, sa.exc.OperationalError | sa.exc.InterfaceError)
        if away or error.connection_invalidated or state == _READ_ONLY:
            raise Unavailable(cause) from error
        raise


def lock(connection: sa.Connection, names: Iterable[str]) -> None:
    """Hold the names until the transaction ends. SQLite has only one writer at a time anyway.

    PostgreSQL has room for too few advisory locks to give one to each author of a batch. But inserting a
    key waits for any open transaction that inserted it, even one that has deleted it again.
    """
    if names and connection.dialect.name == "postgresql":
        held = connection.scalars(_INSERT_LOCKS, {"names": list(names)})
        delete_among(connection, lock_rows.c.name, held.all())


def insert_into(connection: sa.Connection, table: sa.Table) -> "sqlite.Insert | postgresql.Insert":
    """An INSERT that supports ON CONFLICT in the connection's dialect."""
    if connection.dialect.name == "sqlite":
        return sqlite.insert(table)
    from sqlalchemy.dialects import postgresql  # Slow to import.

    return postgresql.insert(table)


def insert_rows(connection: sa.Connection, insert: sa.Insert, rows: Sequence[Mapping[str, Any]]) -> None:
    """Run an INSERT for rows of several columns. On SQLite, SQLAlchemy would run it once for each row."""
    if connection.dialect.name == "sqlite" and len(rows) > 1:
        compiled = insert.compile(connection, column_keys=list(rows[0]))
        values = list(map(itemgetter(*compiled.positiontup or ()), rows))
        for statement, parameters in multi_row(compiled.string, values):
            connection.exec_driver_sql(statement, parameters)
    elif rows:
        connection.execute(insert, rows)


def insert_numbered(
    connection: sa.Connection, number: sa.Column[int], rows: Sequence[Mapping[str, Any]]
) -> Sequence[int]:
    """Insert rows into a table that numbers them, and return their numbers, which rise with each row."""
    if not rows:
        return ()
    if connection.dialect.name != "sqlite":
        return sorted(connection.scalars(number.table.insert().returning(number), rows))
    insert_rows(connection, number.table.insert(), rows)
    last = connection.execute(sa.select(sa.func.last_insert_rowid())).scalar_one()
    return range(last - len(rows) + 1, last + 1)  # With only one writer, they are consecutive.


def upsert(
    connection: sa.Connection, table: sa.Table, rows: Sequence[Mapping[str, Any]], version: str | None = None
) -> None:
    """Insert whole rows, replacing those with the same primary key and, if it is named, a lower `version`."""
    if rows:
        insert_rows(connection, _upsert_statement(connection, table, version), rows)


@cached({}, key=lambda connection, *others: (connection.dialect.name, *others))
def _upsert_statement(connection: sa.Connection, table: sa.Table, version: str | None) -> sa.Insert:
    """Building the statement takes longer than running it for one row."""
    insert = insert_into(connection, table)
    others = {column.name: insert.excluded[column.name] for column in table.c if not column.primary_key}
    newer = table.c[version] < others[version] if version else None
    # On SQLite, an index may have taken the primary key's place. See keys.py.
    key = None if connection.dialect.name == "sqlite" else table.primary_key
    return insert.on_conflict_do_update(index_elements=key, set_=others, where=newer)


def among(column: sa.ColumnElement[Any], values: Iterable[Any]) -> Iterator[sa.ColumnElement[bool]]:
    """Yield `column IN values` in chunks of at most `MAX_PARAMETERS` values."""
    values = list(values)
    for start in range(0, len(values), MAX_PARAMETERS):
        yield column.in_(values[start : start + MAX_PARAMETERS])


def values_table(connection: sa.Connection, values: Iterable[str]) -> sa.TableValuedAlias:
    """A table whose column `value` has these strings. They are one parameter, however many there are."""
    array = json.dumps(list(values))
    if connection.dialect.name == "sqlite":
        return sa.func.json_each(array).table_valued("value")
    return sa.func.json_array_elements_text(sa.cast(sa.literal(array), sa.JSON)).table_valued("value")


def select_among(connection: sa.Connection, column: sa.Column[Any], values: Iterable[Any]) -> Iterator[Any]:
    """Yield the whole rows whose `column` is one of the values."""
    for condition in among(column, values):
        yield from connection.execute(column.table.select().where(condition))


def delete_among(connection: sa.Connection, column: sa.Column[Any], values: Iterable[Any]) -> None:
    for condition in among(column, values):
        connection.execute(column.table.delete().where(condition))
