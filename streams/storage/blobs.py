"""The blob store, which is a folder or an S3 bucket. Events refer to media by its keys."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from obstore.exceptions import BaseError
from obstore.store import LocalStore, ObjectStore, from_url

from streams.errors import Misconfigured, Unavailable
from streams.events import Media
from streams.storage.sqlite import make_private

RETRY_FOR = timedelta(seconds=10)  # After that, the caller decides whether to go on waiting.
ORIGINALS = "skysieve-originals/"  # Our copies of files and uploads, in a folder for each post.


def derived_folder(sha256: str) -> str:
    """The folder for the frames, sound and captions that are derived from the file with this hash."""
    return f"media/{sha256}"


def folders_of(media: Media) -> set[str]:
    """The folders to delete once no post uses this media. They never include an operator's own file."""
    ours = media.stored and media.stored.startswith(ORIGINALS)
    folders = {str(media.stored).rpartition("/")[0]} if ours else set()
    return folders | {derived_folder(media.sha256)} if media.sha256 else folders


class BlobStore:
    """Every call blocks, and raises `Unavailable` while the store cannot be reached."""

    def __init__(self, location: Path | str) -> None:
        self._location = location
        if isinstance(location, Path):
            try:
                location.mkdir(0o700, parents=True, exist_ok=True)
                make_private(location)
                TemporaryFile(dir=location).close()
            except (PermissionError, FileExistsError) as error:
                raise Misconfigured(f"{location} cannot be written ({error.strerror})") from error
        try:
            self.store: ObjectStore = (
                LocalStore(location, automatic_cleanup=True)
                if isinstance(location, Path)
                else from_url(location, retry_config={"retry_timeout": RETRY_FOR})
            )
        except (ValueError, BaseError) as error:
            raise Misconfigured(
                f"setting blobs: not a usable s3:// URL ({str(error).splitlines()[0]})"
            ) from error

    def put(self, key: str, content: bytes | Path | IO[bytes]) -> None:
        with _translating_errors():
            try:
                self.store.put(key, content, max_concurrency=2)
            except FileNotFoundError as error:
                raise Unavailable("blob store: the bucket or folder does not exist") from error
        if isinstance(self._location, Path):  # It must be durable before an event refers to it.
            with (self._location / key).open("rb") as file:
                os.fsync(file)

    def get(self, key: str) -> bytes | None:
        """The content, or None if it has expired."""
        try:
            with _translating_errors():
                return bytes(self.store.get(key).bytes())
        except FileNotFoundError:
            return None

    def download(self, key: str, file: IO[bytes]) -> None:
        """Copy the content to `file` in bounded memory. Raises `FileNotFoundError` if it has expired."""
        with _translating_errors():
            file.writelines(self.store.get(key).stream())

    def delete_folder(self, folder: str) -> None:
        with _translating_errors():
            self.store.delete([entry["path"] for entry in self.store.list(folder).collect()])


@contextmanager
def _translating_errors() -> Iterator[None]:
    try:
        yield
    except BaseError as error:
        if "NotADirectory" in str(error):  # A prefix of the key is a file, so the key cannot exist.
            raise FileNotFoundError from error
        raise Unavailable(f"blob store: {str(error).splitlines()[0]}") from error
