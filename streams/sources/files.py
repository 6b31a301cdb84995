"""Posts from files: images, videos, tables of posts, and folders of those. No row is ever dropped."""

import hashlib
import json
import os
import re
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from streams.atproto.records import MAX_CHARACTERS, storable
from streams.errors import Misconfigured
from streams.events import MAX_MEDIA, MAX_MEDIA_BYTES, digest
from streams.sources.tables import TableRecord, is_table, read_table

MAX_NAME_CHARACTERS = 2_000  # An id, cid or author, each of which becomes a key.

SAFE = "safe"  # As a row's label, it means that no label applies.

_IMAGE = re.compile(r"\.(a?png|avif|bmp|gif|hei[cf]|jfif|jpe?g|tiff?|webp)", re.IGNORECASE)
_VIDEO = re.compile(r"\.(3gp|avi|flv|m2?ts|m4v|mkv|mov|mp4|mpe?g|ogv|ts|webm|wmv)", re.IGNORECASE)
_NOT_POSTS = re.compile(
    r"\..*|~\$.*|__macosx|thumbs\.db|desktop\.ini|.*\.(md|rst)|(readme|licen[cs]e|copying|notice)(\.txt)?",
    re.IGNORECASE,
)
_BETWEEN_URLS = r"[,;|]?\s|[,;|](?=https?://|[\w-]+\.[\w.-]+(?:[/,;|]|$))"  # A URL may itself hold a comma.
_UNKNOWN_KIND = "it is not an image, a video, JSON Lines (.jsonl) or CSV (.csv, .tsv)"


@dataclass(frozen=True, kw_only=True)
class Row:
    """One post. With an `error`, the other fields hold as much as could be read."""

    place: str  # The file and line, for messages.
    uri: str
    cid: str
    author: str = ""
    text: str = ""
    langs: tuple[str, ...] = ()
    media: list[Path] = field(default_factory=list)
    links: tuple[str, ...] = ()
    parent: str = ""  # The text that it answers.
    labels: tuple[str, ...] = ()
    known: tuple[str, ...] | None = None
    error: str | None = None
    table: str = ""  # The real path of its file, if it has an `id` but no `cid` to mark it as an edit.
    fields: Mapping[str, object] = field(default_factory=dict, compare=False)  # All of its columns.


def media_kind(path: Path) -> Literal["image", "video"] | None:
    """Judged by the suffix alone. The decoder finds out what the bytes really are."""
    return "image" if _IMAGE.fullmatch(path.suffix) else "video" if _VIDEO.fullmatch(path.suffix) else None


def check_source(spec: str | Path) -> None:
    """Raise `Misconfigured` now if the source could not be read. A live one is not dialled."""
    if _plug_in(spec):
        return
    if isinstance(spec, str) and (spec == "bluesky" or "://" in spec):
        from streams.sources.endpoints import resolve_source

        if resolve_source(spec) is None:
            raise Misconfigured("a source's URL must begin with ws:// or wss://; download a file first")
    elif spec == "":
        raise Misconfigured("a source's name is empty")
    else:
        path = Path(spec)
        if _files_of(path) is None and is_table(path):
            next(read_files(path), None)


def read_files(*paths: Path | str) -> Iterator[Row]:
    """The rows of these sources. A row that reuses an id for other content gets an `error`."""
    ids: dict[str, tuple[str, str]] = {}
    for path in paths:
        rows = _plug_in(path)
        yield from rows(str(path)) if rows else _source_rows(Path(path), ids)


def _plug_in(spec: Path | str) -> Callable[[str], Iterator[Row]] | None:
    """`NAME://...` is read by the function `rows` of streams/sources/NAME.py."""
    scheme = re.match(r"([a-z]+)://", str(spec))
    name = scheme and f"{__package__}.{scheme[1]}"
    return getattr(import_module(name), "rows", None) if name and find_spec(name) else None


def _source_rows(path: Path, ids: dict[str, tuple[str, str]]) -> Iterator[Row]:
    """In a folder, tables come first, then the files that no row refers to."""
    files = _files_of(path)
    if files is None:
        try:
            yield from _table_rows(path, ids) if is_table(path) else [_file_row(path)]
        except Misconfigured as error:
            raise Misconfigured(f"{_shown(path)}: {error}") from None
        return
    referred: set[Path] = set()
    for table in filter(is_table, files):
        try:
            for row in _table_rows(table, ids):
                referred.update(row.media)
                yield row
        except Misconfigured as error:
            yield _file_row(table, str(error))
    for file in files:
        if not is_table(file) and _resolved(file) not in referred:
            yield _file_row(file, None if media_kind(file) else _UNKNOWN_KIND)


def _files_of(path: Path) -> list[Path] | None:
    """What a folder holds, or None for a single file that can be opened."""
    try:
        if path.is_dir():
            files = list(_walk(path, {_resolved(path)}))
            if not any(is_table(file) or media_kind(file) for file in files):
                raise ValueError("the folder holds no image, video, JSON Lines or CSV file")
            return files
        _require_file(path)
        if not (is_table(path) or media_kind(path)):
            raise ValueError(_UNKNOWN_KIND)
        path.open("rb").close()
        return None
    except OSError as error:
        raise Misconfigured(f"{_shown(error.filename or path)}: {error.strerror}") from None
    except ValueError as error:
        raise Misconfigured(f"{_shown(path)}: {error}") from None


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if not _NOT_POSTS.fullmatch(path.name) and (real := _resolved(path)) not in seen:
            seen.add(real)
            yield from _walk(path, seen) if path.is_dir() else [path]


def _file_row(path: Path, error: str | None = None) -> Row:
    real = _resolved(path)
    try:
        cid = digest(error or _content_hash(real))
    except ValueError as fault:
        cid, error = digest(str(fault)), str(fault)
    return Row(place=_shown(path), uri=_shown(real), cid=cid, media=[] if error else [real], error=error)


def _table_rows(path: Path, ids: dict[str, tuple[str, str]]) -> Iterator[Row]:
    if not path.is_file():
        raise Misconfigured("it is not a regular file")
    shown, real, folder = _shown(path), _shown(_resolved(path)), path.parent
    for record in read_table(path):
        position = f"{real}:{record.line}"
        row = _read_row(record, f"{shown}:{record.line}", position, folder)
        # Only a row that states its `cid` is a new version. Any other would silently replace the first.
        if row.uri != position:
            row = row if record.fields.get("cid") else replace(row, table=real)
            cid, place = ids.setdefault(row.uri, (row.cid, row.place))
            if cid != row.cid and row.table:
                row = replace(
                    row, uri=position, table="", error=f"the id {row.uri} is already that of {place}"
                )
        yield row


def _read_row(record: TableRecord, place: str, position: str, folder: Path) -> Row:
    errors = [record.error] if record.error else []

    def text_of(name: str, limit: int = MAX_NAME_CHARACTERS) -> str:
        value = record.fields.get(name)
        if isinstance(value, str) and len(value) <= limit:
            return storable(value)
        if value is not None:
            errors.append(f"`{name}` is not text of at most {limit:,} characters")
        return ""

    def list_of(name: str, separators: str = r"[\s,;|]") -> list[str]:
        try:
            return _as_list(record.fields.get(name), separators)
        except ValueError:
            errors.append(f"`{name}` is neither text nor a list of texts")
            return []

    def names_of(name: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(item.lower() for item in list_of(name)))

    text, author, langs = text_of("text", MAX_CHARACTERS), text_of("author").strip(), tuple(list_of("lang"))
    names = list_of("media", r"\n")
    if record.fields.get("text") is None and not names:
        errors.append("the row has no `text` and no `media`")
    media, hashes = _read_media(folder, names, errors)
    links, parent = tuple(list_of("links", _BETWEEN_URLS)), text_of("parent", MAX_CHARACTERS)
    if sum(map(len, links)) > MAX_CHARACTERS:
        links = ()
        errors.append(f"`links` has over {MAX_CHARACTERS:,} characters")
    context = [links, parent] if links or parent else []  # A row without them keeps its earlier `cid`.
    return Row(
        place=place,
        uri=text_of("id").strip() or position,
        author=author,
        text=text,
        langs=langs,
        media=media,
        links=links,
        parent=parent,
        labels=tuple(label for label in names_of("labels") if label != SAFE),
        known=None if record.fields.get("known") is None else names_of("known"),
        fields=record.fields,
        cid=text_of("cid").strip() or digest(text, author, langs, hashes, errors, *context),
        error=errors[0] if errors else None,
    )


def _as_list(value: object, separators: str) -> list[str]:
    """A list, or one written in a cell: as JSON, as Python prints it, or with separators."""
    if isinstance(value, str):
        cell = value.strip()
        value = re.split(separators, cell)
        if cell.startswith("[") and cell.endswith("]"):
            value = [item.strip().strip("'\"") for item in cell[1:-1].split(",")]
            with suppress(ValueError, RecursionError):
                value = json.loads(cell, parse_int=str)
    if value is None:
        return []
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise ValueError
    return [storable(item.strip()) for item in value if item.strip()]


def _read_media(folder: Path, cells: list[str], errors: list[str]) -> tuple[list[Path], list[str]]:
    # A name may hold a comma, so it is split only if no file is called that.
    names = [
        name
        for cell in cells
        for name in ([cell] if os.path.lexists(folder / cell) else _as_list(cell.replace("\\", "/"), "[,;|]"))
    ]
    if len(names) > MAX_MEDIA:
        errors.append(f"the row has over {MAX_MEDIA} media")
    paths, hashes = [], []
    for name in names[:MAX_MEDIA]:
        try:
            if "://" in name:
                raise ValueError("it is a URL; download it first")
            hashes.append(_content_hash(folder / name))
            paths.append(_resolved(folder / name))
        except ValueError as error:
            errors.append(f"media {name[:200]}: {error}")
    return paths, hashes


def _content_hash(path: Path) -> str:
    """Raises `ValueError` with the reason why the file cannot be a post's media."""
    try:
        if _require_file(path) > MAX_MEDIA_BYTES:
            raise ValueError(f"it is over {MAX_MEDIA_BYTES // 10**6} MB")
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise ValueError(error.strerror) from None


def _require_file(path: Path) -> int:
    """The size of a regular file. A pipe or device might never end."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it is not a regular file")
    return status.st_size


def _resolved(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Unlike `Path.resolve`, this does not raise on a symlink loop.


def _shown(path: Path | str) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")
