"""The label log: everything that was ever published, in order. Nothing is sent before it is committed."""

import time
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from streams.atproto.label_codec import SequencedLabel, signed_bytes
from streams.labeler.keys import Key
from streams.labeler.state_store import LOCK
from streams.storage.database import Database
from streams.storage.schema import label_log

NARROW = 5000  # For a prefix with more labels than this, scanning the log is faster than sorting them.

_c = label_log.c
_LABELS = sa.select(*(_c[name] for name in SequencedLabel._fields))
_LATEST = _c.latest == sa.true()
_UNINDEXED_SEQ = _c.seq + 0  # Adding 0 makes the query planner use the index on `uri`, not `seq`.


class LabelLog:
    def __init__(self, database: Database, key: Key | None) -> None:
        self.key = key
        self._database = database
        # At each start, `seq` jumps to the clock in microseconds. It thus keeps rising after the database
        # is restored from a backup, and stays below the protocol's 2**53 until the year 2255.
        self.floor = time.time_ns() // 1000

    def append(self, connection: sa.Connection, labels: Sequence[SequencedLabel], now: float) -> None:
        """Number, sign and store labels, which must differ in `uri` or `val`. The caller holds `LOCK`."""
        seq, number, at = _last(connection)
        seq, at = max(seq, self.floor), max(at, now)
        rows = [
            self._signed(label)._asdict() | {"seq": seq + n, "number": number + n, "at": at, "latest": True}
            for n, label in enumerate(labels, 1)
        ]
        replaced = label_log.update().where(_c.uri == sa.bindparam("u"), _c.val == sa.bindparam("v"), _LATEST)
        connection.execute(replaced.values(latest=False), [{"u": each.uri, "v": each.val} for each in labels])
        connection.execute(label_log.insert(), rows)

    def head(self) -> int:
        return self._database.scalar(sa.select(sa.func.max(_c.seq))) or 0

    def after(self, seq: int, limit: int) -> list[SequencedLabel]:
        return self._read(_LABELS.where(_c.seq > seq).order_by(_c.seq).limit(limit))

    def query(self, patterns: Sequence[str], after: int, limit: int) -> list[SequencedLabel]:
        """The latest label or negation of each `uri` and `val`. A pattern is a URI, or a prefix and `*`."""
        patterns = [pattern for pattern in patterns if pattern.isascii() and pattern.isprintable()]
        exact = [pattern for pattern in patterns if not pattern.endswith("*")]
        seqs: set[int] = set()
        with self._database.read() as connection:
            if exact:
                seqs.update(connection.scalars(_by_uri(_c.uri.in_(exact), after).limit(limit)))
            for prefix in {pattern[:-1] for pattern in patterns if pattern.endswith("*")}:
                seqs.update(connection.scalars(_by_prefix(connection, prefix, after).limit(limit)))
        return self._read(_LABELS.where(_c.seq.in_(sorted(seqs)[:limit])).order_by(_c.seq))

    def _signed(self, label: SequencedLabel) -> SequencedLabel:
        if not (key := self.key) or label.key == key.public:
            return label
        return label._replace(key=key.public, sig=key.sign(signed_bytes(label, key.did)))

    def _read(self, query: sa.Select[Any]) -> list[SequencedLabel]:
        """After a rotation, each label is signed again the first time that it is read."""
        labels = list(map(SequencedLabel._make, self._database.rows(query)))
        signed = list(map(self._signed, labels))
        renewed = [
            {"s": new.seq, "key": new.key, "sig": new.sig}
            for old, new in zip(labels, signed, strict=True)
            if new is not old
        ]
        if renewed:
            with self._database.write([LOCK]) as connection:
                connection.execute(label_log.update().where(_c.seq == sa.bindparam("s")), renewed)
        return signed


def sent_since(connection: sa.Connection, moment: float) -> int:
    """How many labels and negations were logged after `moment`."""
    first = connection.scalar(sa.select(_c.number).where(_c.at > moment).order_by(_c.at, _c.number).limit(1))
    return 0 if first is None else _last(connection)[1] - int(first) + 1


def published_for(database: Database, uri: str) -> list[SequencedLabel]:
    return list(
        map(SequencedLabel._make, database.rows(_LABELS.where(_c.uri == uri).order_by(_UNINDEXED_SEQ)))
    )


def _last(connection: sa.Connection) -> tuple[int, int, float]:
    row = connection.execute(sa.select(_c.seq, _c.number, _c.at).order_by(_c.seq.desc()).limit(1)).first()
    return (row.seq, row.number, row.at) if row else (0, 0, 0.0)


def _by_uri(condition: sa.ColumnElement[bool], after: int) -> sa.Select[Any]:
    return sa.select(_c.seq).where(condition, _LATEST, after < _UNINDEXED_SEQ).order_by(_UNINDEXED_SEQ)


def _by_prefix(connection: sa.Connection, prefix: str, after: int) -> sa.Select[Any]:
    in_range = (_c.uri >= prefix) & (_c.uri < prefix + "\x7f")
    if connection.scalar(sa.select(_c.seq).where(in_range).offset(NARROW).limit(1)) is None:
        return _by_uri(in_range, after)
    starts = sa.func.substr(_c.uri, 1, len(prefix)) == prefix
    return sa.select(_c.seq).where(_c.seq > after, starts, _LATEST).order_by(_c.seq)
