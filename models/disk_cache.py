"""Files that only save time. One that is missing, damaged or half written reads as absent."""

import zlib
from contextlib import suppress
from pathlib import Path


def read(file: Path) -> bytes | None:
    try:
        return zlib.decompress(file.read_bytes())
    except (OSError, zlib.error):
        return None


def write(file: Path, content: bytes) -> None:
    with suppress(OSError):  # A container's file system may be read-only.
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(zlib.compress(content, level=0))  # This only adds a checksum.
