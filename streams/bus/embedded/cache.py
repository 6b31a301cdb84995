"""Records that a reader's own process has just stored, so that it need not read them back from the file."""

from collections.abc import Sequence

from streams.bus import Record

MAX_BYTES = 16 * 1024 * 1024


class RecordCache:
    """Holds consecutive records of one topic. The reader gets all others from the file."""

    def __init__(self) -> None:
        self._records: list[Record] = []
        self._bytes = 0

    def add(self, records: Sequence[Record]) -> None:
        follows = not self._records or records[0].offset == self._records[-1].offset + 1
        if follows and (total := self._bytes + size_of(records)) <= MAX_BYTES:
            self._records += records
            self._bytes = total

    def get(self, start: int, count: int) -> list[Record]:
        """Up to `count` records from the offset `start`, or none if the first is not here."""
        index = self._index(start)
        return self._records[index : index + count] if index >= 0 else []

    def drop_before(self, offset: int) -> None:
        index = max(self._index(offset), 0)
        self._bytes -= size_of(self._records[:index])
        del self._records[:index]

    def _index(self, offset: int) -> int:
        return offset - self._records[0].offset if self._records else 0


def size_of(records: Sequence[Record]) -> int:
    return sum([len(record.value) for record in records])
