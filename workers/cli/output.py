"""The `--output` file: replaced whole, so that it never holds half a line or a post twice."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from streams.errors import Misconfigured, Unavailable
from streams.events import Decision
from streams.sources.tables import is_table


class Output:
    def __init__(self, path: Path, sources: Sequence[str]) -> None:
        """Raises `Misconfigured` now, rather than after the work, if it should not be written."""
        self.is_stream = path.exists() and not path.is_file()
        self._path = path if self.is_stream else path.resolve()
        self._draft = self._path.with_name(f".{self._path.name}.part")
        for source in (Path(source).resolve() for source in sources):
            if self._path == source or (self._path.is_relative_to(source) and is_table(path)):
                raise Misconfigured(f"--output {path} is among the sources; write it somewhere else")
        if path.is_dir():
            raise Misconfigured(f"--output {path} is a folder")
        if not self.is_stream:
            try:
                self._draft.parent.mkdir(parents=True, exist_ok=True)
                self._draft.touch()
                self._draft.unlink()
            except OSError as error:
                raise Misconfigured(f"--output {path}: {error.strerror}") from error

    def write(self, decisions: Iterable[Decision]) -> None:
        try:
            self._write(msgspec.json.encode(decision) + b"\n" for decision in decisions)
        except OSError as error:
            raise Unavailable(f"--output {self._path}: {error.strerror}") from error

    def _write(self, lines: Iterable[bytes]) -> None:
        if self.is_stream:
            with self._path.open("ab") as stream:
                stream.writelines(lines)
            return
        with self._draft.open("wb") as file:
            file.writelines(lines)
            file.flush()
            os.fsync(file)
        self._draft.replace(self._path)
