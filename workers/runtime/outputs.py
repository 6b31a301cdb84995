"""The one check of every path that a command writes to. It runs before the work, and guards other files."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from streams.errors import Misconfigured

MAX_FIRST_LINE = 16 * 1024 * 1024


def check_file(path: Path, kind: str, is_kind: Callable[[bytes], object], option: str = "--output") -> None:
    """Accept a path that is free, an empty file, or a file whose first line shows that it holds `kind`."""
    with _naming(option, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists():
            with path.open("r+b") as file:
                if (line := file.readline(MAX_FIRST_LINE)) and not is_kind(line):
                    raise Misconfigured(f"{option} {path}: it exists and does not hold {kind}; name another")
        TemporaryFile(dir=path.parent).close()


def check_folder(folder: Path, *replaceable: str) -> None:
    """Accept a folder that is new, or that holds only entries with these names."""
    with _naming("--output", folder):
        folder.mkdir(parents=True, exist_ok=True)
        if others := {path.name for path in folder.iterdir()} - {*replaceable}:
            raise Misconfigured(f"--output {folder}: it is not empty, as it holds {min(others)}")
        TemporaryFile(dir=folder).close()


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Write a file that takes the place of `path` only once it is complete, and keeps its permissions."""
    draft = path.with_name(f".{path.name}.part")
    try:
        with draft.open("wb") as file:
            if path.exists():
                draft.chmod(path.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _naming(option: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Misconfigured(f"{option} {path}: {error.strerror}") from error
