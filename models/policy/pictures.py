"""The hashes of the pictures, folders and hash lists that a policy names."""

import re
from collections.abc import Iterator
from pathlib import Path

from PIL import Image, ImageOps

from models.images import FORMATS, flatten
from models.pdq import picture_hashes
from models.policy.lists import HASHES, read_list

_LISTS = ("", ".txt", ".csv", ".tsv", ".pdq", ".hashes")
_CLUTTER = re.compile(r"\..*|thumbs\.db|desktop\.ini|__macosx", re.IGNORECASE)  # File managers make these.


def read_pictures(entry: str, folder: Path) -> dict[str, str]:
    """Map each hash to the name that evidence gives it. Decisions are public, so that holds no folder."""
    if re.fullmatch("[0-9a-fA-F]{64}", entry):
        return {entry.lower(): entry[:12].lower()}
    found: dict[str, str] = {}
    for path in _files(folder / entry):
        if path.suffix.lower() in _LISTS:
            found |= {each: f"{each[:12]} in {path.name}" for each in read_list(path, HASHES)}
        else:
            found |= dict.fromkeys(_hashes(path), path.name)
    return found


def _files(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for child in sorted(path.iterdir()):
        if not _CLUTTER.fullmatch(child.name):
            yield from _files(child)


def _hashes(path: Path) -> tuple[str, ...]:
    try:
        with Image.open(path, formats=FORMATS) as image:
            hashes = picture_hashes(flatten(ImageOps.exif_transpose(image)))
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or "it is no whole picture, and no .txt or .csv of hashes"
        raise ValueError(f"{path}: {reason}") from None
    if not hashes:
        raise ValueError(f"{path} has too little detail for its hash to tell it from other pictures")
    return hashes[::2]  # Frames carry the hashes of their mirror images.
