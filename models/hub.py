"""Loading a model's files. A missing or damaged one is `Misconfigured`, so it is never blamed on a post."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import file_digest, sha256
from pathlib import Path
from threading import RLock

from huggingface_hub import (
    constants,
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
    try_to_load_from_cache,
)
from huggingface_hub.utils.sha import git_hash
from safetensors import SafetensorError, safe_open

from streams.errors import Misconfigured, Unavailable

REMEDY = (
    "Check the name and the network. For a machine that has none, run the same command once on one that has,"
    " copy ~/.cache/huggingface from there, and set HF_HUB_OFFLINE=1."
)
_ONE_AT_A_TIME = RLock()


@contextmanager
def loading(name: str, revision: str | None = None) -> Iterator[None]:
    """Use this around every call that reads a model from a folder or the Hugging Face Hub."""
    is_folder = Path(name).is_dir()
    files: list[Path] = []
    try:
        if is_folder:
            files = sorted(Path(name).iterdir())
        elif isinstance(config := try_to_load_from_cache(name, "config.json", revision=revision), str):
            files = sorted(Path(config).parent.iterdir())
        else:
            _reach(name, revision)
        for file in files:
            _check_hash(file)
        yield
    except (Misconfigured, Unavailable):
        raise
    except Exception as error:  # Loaders raise every kind, and their messages seldom name the file.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        if damaged := next((file for file in files if not _parses(file)), None):
            raise Misconfigured(f"model file {damaged} is damaged: {cause}. Replace it.") from error
        raise Misconfigured(f"model {name}: {cause}." + ("" if is_folder else f" {REMEDY}")) from error


@contextmanager
def loading_weights(name: str, revision: str | None = None) -> Iterator[None]:
    """Like `loading`, for a model that Transformers builds.

    Transformers turns weight tying off for the whole process meanwhile. If two threads overlapped, it could
    stay off, and later models would get a random output layer.
    """
    with loading(name, revision), _ONE_AT_A_TIME:
        yield


def model_file(name: str, filename: str, revision: str | None = None) -> Path:
    """Return a file of a model in a folder or on the Hub."""
    if Path(name).is_dir():
        return Path(name, filename)
    return Path(hf_hub_download(name, filename, revision=revision))


def _reach(name: str, revision: str | None) -> None:
    """Try the Hub once, because without a network the loaders retry for minutes."""
    try:
        get_hf_file_metadata(hf_hub_url(name, "config.json", revision=revision))
    except Exception as error:  # Which HTTP library raises depends on the hub's version.
        raise OSError(f"it is no folder, is not in the cache, and cannot be downloaded: {error}") from error


def _check_hash(file: Path) -> None:
    """Find the damage that still loads, such as zeroed weights.

    In the Hub's cache, a file links to a blob that is named by its SHA-256 or its Git hash. Hashing is slow,
    so an empty marker file records that a blob of this size and modification time was sound.
    """
    blob = file.parent / file.readlink() if file.is_symlink() else file
    if not (re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", blob.name) and blob.is_file()):
        return
    stat = blob.stat()
    version = f"{blob.name}-{stat.st_ino}-{stat.st_size}-{stat.st_mtime_ns}"
    marker = Path(constants.HF_ASSETS_CACHE, "skysieve", "verified", version)
    if marker.exists():
        return
    with blob.open("rb") as stream:
        actual = git_hash(stream.read()) if len(blob.name) == 40 else file_digest(stream, sha256).hexdigest()
    if actual != blob.name:
        raise Misconfigured(f"model file {file} is damaged. Delete {blob.resolve()} to download it again.")
    with suppress(OSError):  # A read-only cache is hashed every time.
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()


def _parses(file: Path) -> bool:
    try:
        if file.suffix == ".safetensors":
            safe_open(file, "np")
        elif file.suffix == ".json":
            json.loads(file.read_bytes())
    except (OSError, ValueError, SafetensorError):
        return False
    return True
