"""How every SQLite file of ours is opened."""

import sqlite3
from contextlib import closing
from pathlib import Path

from filelock import FileLock

ROWS_AT_ONCE = 500  # Rows in one INSERT. Each statement releases the GIL, and getting it back is slow.


def connect(path: Path) -> sqlite3.Connection:
    """Open for explicit transactions that survive a power cut, and deletes that really erase."""
    db = sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)
    with FileLock(path.with_suffix(".lock")):  # SQLite does not wait for others when it turns WAL on.
        db.execute("PRAGMA journal_mode = WAL")
    db.executescript(
        "PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;"
        # A full batch changes some 16 MB of pages, which should be written once.
        "PRAGMA cache_size = -20000; PRAGMA wal_autocheckpoint = 6000; PRAGMA journal_size_limit = 50000000"
    )
    return db


def flush_erased(folder: Path) -> None:
    """Empty the write-ahead logs, which hold erased pages until they are next overwritten."""
    for path in folder.glob("*.sqlite"):
        with closing(connect(path)) as db:
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
