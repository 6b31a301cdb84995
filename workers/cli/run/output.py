"""The `--output` of `run`: one JSON decision a line."""

import os
import shutil
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec

from streams.errors import Misconfigured, Unavailable
from streams.events import Decision
from streams.sources.tables import is_table
from workers.runtime.outputs import check_file, replacing

PAGE_BYTES = 4 * 1024 * 1024

_encode_lines = msgspec.json.Encoder().encode_lines


class Output:
    def __init__(self, path: Path, sources: Sequence[str]) -> None:
        """Raises `Misconfigured` now, rather than after the work, if the path must not be written."""
        self.is_stream = path.exists() and not (path.is_file() or path.is_dir())
        self._path = path if self.is_stream else path.resolve()
        for source in (Path(source).resolve() for source in sources):
            if self._path == source or (self._path.is_relative_to(source) and is_table(path)):
                raise Misconfigured(f"--output {path} is among the sources; write it somewhere else")
        self._appending = threading.Lock()
        self._check()

    def append(self, decisions: Sequence[Decision]) -> None:
        with self._appending, self._writing():
            size = self._path.stat().st_size if self._path.exists() else 0
            try:
                with self._path.open("ab") as file:
                    file.write(_encode_lines(decisions))
            except OSError:
                if self._path.is_file():  # A full disk may have left half a line. The batch comes again.
                    os.truncate(self._path, size)
                raise

    def replace(self, decisions: Iterable[Decision], *, finished: bool) -> None:
        """Until the run has `finished`, earlier lines stay for the posts that it has not yet decided."""
        written = set()
        with self._writing(), self._path.open("ab") if self.is_stream else replacing(self._path) as file:
            for decision in decisions:
                written.add(decision.uri)
                file.write(_encode_lines([decision]))
            if not (finished or self.is_stream) and self._path.exists():
                with self._path.open("rb") as earlier:
                    file.writelines(line for line in earlier if (uri := _uri_in(line)) and uri not in written)

    def drop_deleted(
        self,
        deleted_among: Callable[[Collection[str]], set[str]],
        give_up: Callable[[], bool] = lambda: False,
    ) -> None:
        """Remove the lines of deleted posts, which quote them. Another thread may `append` meanwhile."""
        if self.is_stream or not self._path.exists():
            return
        with self._writing(), self._path.open("rb") as old:
            deleted: set[str] = set()
            while not give_up() and (lines := old.readlines(PAGE_BYTES)):
                deleted |= deleted_among({uri for line in lines if (uri := _uri_in(line))})
            if give_up() or not deleted:
                return
            old.seek(0)
            # Appends wait only for the last lines to be copied, and for the new file to take the old's place.
            with ExitStack() as locked, replacing(self._path) as new:
                new.writelines(line for line in old if _uri_in(line) not in deleted)
                new.flush()
                os.fsync(new)
                locked.enter_context(self._appending)
                shutil.copyfileobj(old, new)

    def _check(self) -> None:
        if not self.is_stream:
            check_file(self._path, "decisions", _uri_in)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            self._check()  # The run itself may have made a file there since, such as its database.
            yield
        except OSError as error:
            raise Unavailable(f"--output {self._path}: {error.strerror}") from error


def _uri_in(line: bytes) -> str | None:
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(line, type=Decision).uri
    return None
