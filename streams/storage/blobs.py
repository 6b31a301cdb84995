"""The blob store, a folder or S3: media travels between pools as keys into it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from obstore.exceptions import BaseError
from obstore.store import LocalStore, ObjectStore, from_url

from streams.errors import Misconfigured, Unavailable
from streams.events import Media

ORIGINALS = "skysieve-originals/"  # Our copies of files and uploads, in a folder for each post.


def derived_folder(sha256: str) -> str:
    """Where everything made from these bytes is kept: frames, sound and captions."""
    return f"media/{sha256}"


def folders_of(media: Media) -> set[str]:
    """The folders that go with the last post that has this media. An operator's own file is in none."""
    ours = media.stored and media.stored.startswith(ORIGINALS)
    folders = {str(media.stored).rpartition("/")[0]} if ours else set()
    return folders | {derived_folder(media.sha256)} if media.sha256 else folders


class BlobStore:
    """Calls block, and raise `Unavailable` while the store is away."""

    def __init__(self, location: Path | str) -> None:
        self._location = location
        try:
            self.store: ObjectStore = (
                LocalStore(location, mkdir=True, automatic_cleanup=True)
                if isinstance(location, Path)
                else from_url(location)
            )
        except (ValueError, BaseError) as error:
            raise Misconfigured(
                f"setting blobs: not a usable s3:// URL ({str(error).splitlines()[0]})"
            ) from error

    def put(self, key: str, content: bytes | Path | IO[bytes]) -> None:
        with _reaching_store():
            try:
                self.store.put(key, content, max_concurrency=2)
            except FileNotFoundError as error:
                raise Unavailable("blob store: the bucket or folder does not exist") from error
        if isinstance(self._location, Path):  # An event is about to promise that it is there.
            with (self._location / key).open("rb") as file:
                os.fsync(file)

    def get(self, key: str) -> bytes | None:
        """The content, or None if it has expired."""
        try:
            with _reaching_store():
                return bytes(self.store.get(key).bytes())
        except FileNotFoundError:
            return None

    def download(self, key: str, file: IO[bytes]) -> None:
        """Copy the content to `file` in bounded memory. Raises `FileNotFoundError` if it has expired."""
        with _reaching_store():
            file.writelines(self.store.get(key).stream())

    def delete_folder(self, folder: str) -> None:
        with _reaching_store():
            self.store.delete([entry["path"] for entry in self.store.list(folder).collect()])


@contextmanager
def _reaching_store() -> Iterator[None]:
    try:
        yield
    except BaseError as error:
        if "NotADirectory" in str(error):  # A key that runs through a file will never be there.
            raise FileNotFoundError from error
        raise Unavailable(f"blob store: {str(error).splitlines()[0]}") from error
