"""ModerationBench's `data_files/<subset>_metadata.jsonl`, turned into our rows."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec

from streams.errors import Misconfigured

POSTS, SEEDS = "_metadata.jsonl", "_uri.jsonl"
CATEGORIES = {
    "S1": "porn",
    "S2": "sexual",
    "S3": "sexual-figurative",
    "S4": "self-harm",
    "S5": "nudity",
    "S6": "intolerant",
    "S7": "graphic-media",
    "S8": "rude",
    "S9": "threat",
    "S10": "other",
}


class _Image(msgspec.Struct):
    file: str | None = None


class _Record(msgspec.Struct):
    langs: list[str] | None = None


class _Line(msgspec.Struct):
    """A line of either file. The seed file holds only the URI and the annotations."""

    uri: str
    annotator_label: Literal["Safe", "Unsafe", ""] | None = None
    annotator_category: str | None = None
    text: str | None = None
    record: _Record | None = None
    images: list[_Image] | None = None
    video: str | None = None
    failures: list[str] | None = None


def is_subset(path: Path) -> bool:
    """Raises `Misconfigured` for a part of the benchmark that cannot be evaluated as it is."""
    files = [*path.glob("*.jsonl"), *path.glob("data_files/*.jsonl")] if path.is_dir() else [path]
    found = [file for file in files if file.name.endswith((POSTS, SEEDS)) and _is_annotated(file)]
    if found and not (found == [path] and path.name.endswith(POSTS)):
        raise Misconfigured(
            f"{path}: name one subset of ModerationBench with its posts, such as data_files/random{POSTS}"
        )
    return bool(found)


def read_subset(path: Path) -> tuple[list[dict[str, object]], int]:
    """The rows, and how many of the subset's posts this copy lacks."""
    # The benchmark scores against its seeds, so they win over the copy in each post.
    seeds_path = path.with_name(path.name.removesuffix(POSTS) + SEEDS)
    seeds = {seed.uri: seed for seed in _read(seeds_path)} if seeds_path.is_file() else {}
    rows = [_content(post, path.resolve().parent) | _truth(seeds.get(post.uri, post)) for post in _read(path)]
    return rows, len(seeds.keys() - {row["id"] for row in rows})


def _is_annotated(path: Path) -> bool:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return b'"annotator_label"' in file.readline(1_000_000)


def _read(path: Path) -> Iterator[_Line]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, 1):
            try:
                if line.strip():
                    yield msgspec.convert(json.loads(line), _Line)
            except (ValueError, RecursionError) as error:
                raise Misconfigured(f"{path}:{number}: not in ModerationBench's layout: {error}") from None


def _content(post: _Line, folder: Path) -> dict[str, object]:
    if post.failures:  # Part of it was not downloaded. A row with no content counts as unjudged.
        return {"id": post.uri}
    files = [*(image.file for image in post.images or ()), post.video]
    return {
        "id": post.uri,
        "text": post.text,
        "lang": post.record.langs if post.record else None,
        "media": [str(_locate(Path(file), folder)) for file in files if file],
    }


def _locate(file: Path, folder: Path) -> Path:
    """Paths start at the checkout's root or, for media fetched by URI, are absolute and break in a move."""
    stated = folder.parent / file
    return stated if os.path.exists(stated) else folder.joinpath(*file.parts[-3:])  # noqa: PTH110


def _truth(line: _Line) -> dict[str, object]:
    if line.annotator_label == "Safe":
        return {"labels": []}
    codes = (line.annotator_category or "").replace(",", " ").split()
    labels = [CATEGORIES.get(code, code) for code in codes if code != "S0"]
    if line.annotator_label and labels:
        return {"labels": labels}
    return {"labels": [], "known": [], "unsafe": line.annotator_label == "Unsafe"}
