"""Opening, protecting and compacting our SQLite files."""

import errno
import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import chain
from pathlib import Path

from filelock import FileLock

from streams.errors import Misconfigured, Unavailable
from streams.storage.compression import CorruptRecord

# Rows in one statement. Each statement releases the GIL, and stays in a cache with a copy of its parameters.
# With only a few sizes, that cache stays small and no statement is compiled twice.
ROWS_AT_ONCE = (256, 64, 16, 4, 1)
FREE_PAGES_AT_ONCE = 25_000
REWRITE_UP_TO_PAGES = 250_000  # About 1 GB. Rewriting a larger file would block its writers for too long.

_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_NOT_WRITABLE = (errno.EACCES, errno.EPERM, errno.EROFS)


def connect(path: Path, *, writer: bool = False) -> sqlite3.Connection:
    """Open for explicit transactions that survive a power cut, and deletes that really erase."""
    with FileLock(path.with_suffix(".lock")):  # SQLite does not wait for others when it turns WAL on.
        if new := not path.exists():
            path.touch(0o600)  # SQLite gives the same mode to the -wal and -shm files that it creates.
        for suffix in ("", "-wal", "-shm"):
            make_private(Path(f"{path}{suffix}"))
        db = sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)
        if new:
            db.execute("PRAGMA auto_vacuum = INCREMENTAL")
        db.execute("PRAGMA journal_mode = WAL")
    db.executescript(
        "PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;"
        # Otherwise a statement of many rows writes a copy of each page that it changes to a temporary file.
        "PRAGMA temp_store = MEMORY;"
        # A checkpoint writes a page once, however many commits have changed it since the last.
        "PRAGMA wal_autocheckpoint = 25000; PRAGMA journal_size_limit = 200000000"
    )
    if writer:  # It must hold the pages that a batch changes. A reader's cache is dropped at every write.
        db.execute("PRAGMA cache_size = -20000")
    return db


def multi_row(statement: str, rows: Sequence[Sequence[object]]) -> Iterator[tuple[str, tuple[object, ...]]]:
    """Turn a statement with `VALUES (?, ...)` into a few that take many rows each, with their parameters."""
    start, row, end = re.split(r"(?<=VALUES )(\([?, ]+\))", statement)
    done = 0
    for size in ROWS_AT_ONCE:
        while len(rows) - done >= size:
            some, done = rows[done : done + size], done + size
            yield f"{start}{', '.join([row] * size)}{end}", tuple(chain.from_iterable(some))


def make_private(path: Path) -> None:
    """If everyone has access to the file or folder, restrict it to its owner."""
    with suppress(FileNotFoundError):
        if (mode := path.stat().st_mode) & 0o007:
            path.chmod(mode & 0o700)


def compact(path: Path) -> bool:
    """Give some free pages back to the file system, and empty the write-ahead log, which holds old
    copies of erased rows. Return whether there are more pages to give back."""
    with suppress(Unavailable), translating_errors(path), closing(connect(path)) as db:
        db.execute("PRAGMA busy_timeout = 2000")  # If the file stays busy, the next call does the work.
        pages, free, incremental = db.execute(
            "SELECT * FROM pragma_page_count, pragma_freelist_count, pragma_auto_vacuum"
        ).fetchone()
        if incremental:
            db.executescript(f"PRAGMA incremental_vacuum({FREE_PAGES_AT_ONCE})")
        elif free and pages - free < REWRITE_UP_TO_PAGES:  # Only a rewrite can turn `auto_vacuum` on.
            db.executescript("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA temp_store = FILE; VACUUM")
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return bool(incremental and free > FREE_PAGES_AT_ONCE)
    return False


@contextmanager
def translating_errors(path: Path) -> Iterator[None]:
    """Tell a file that an operator must repair from one that is only busy, or on a full disk."""
    try:
        yield
    except Exception as error:
        cause = getattr(error, "orig", error)  # SQLAlchemy wraps the driver's errors.
        code = getattr(cause, "sqlite_errorcode", 0) & 0xFF  # The higher bits are an extended code.
        if code in _DAMAGED or isinstance(cause, CorruptRecord):
            raise Misconfigured(f"{path} is damaged ({cause}); restore the state from a backup") from error
        if code == sqlite3.SQLITE_READONLY or getattr(cause, "errno", None) in _NOT_WRITABLE:
            raise Misconfigured(f"{path} cannot be written ({cause})") from error
        if isinstance(cause, sqlite3.OperationalError):
            raise Unavailable(f"database {path.name}: {cause}") from error
        raise
