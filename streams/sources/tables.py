"""Reads JSON, JSON Lines and CSV files, tolerating the quirks of spreadsheets and of editing by hand."""

import csv
import gzip
import json
import re
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import IO, NamedTuple

from streams.errors import Misconfigured

MAX_LINE_CHARACTERS = 1_000_000
MAX_DOCUMENT_CHARACTERS = 200_000_000  # Of a JSON array, which is parsed in one piece.
MAX_ROW_LINES = 1_000  # Of one CSV row. A longer one must have an unclosed quote.
OPENING_LINES = 100  # Where the header, or the first post, must be.

COLUMNS = {"id", "cid", "author", "text", "lang", "media", "links", "parent", "labels", "known"}
_ALIASES = {"langs": "lang", "language": "lang", "uri": "id"}
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_CSV_SUFFIXES = (".csv", ".tsv")
_ARRAY_START = re.compile(r"\s*(\{[^\[\n]*:\s*)?\[\s*\n\s*\{|\s*\[\s*\{")
_ONE_COLUMN = "\x1f"  # A separator that splits nothing.
_TOO_LONG = f"the line is over {MAX_LINE_CHARACTERS:,} characters"

# Numbers stay as they were written, so that an id of 1e5 is not 100000.0.
_parse_json = json.JSONDecoder(parse_int=str, parse_float=str, strict=False).decode

Line = tuple[int, str]


class TableRecord(NamedTuple):
    line: int  # In a JSON array, the item's number.
    fields: dict[str, object]
    error: str | None = None


def is_table(path: Path) -> bool:
    return _name(path).endswith(_JSON_SUFFIXES + _CSV_SUFFIXES)


def read_table(path: Path) -> Iterator[TableRecord]:
    """Raises `Misconfigured` before the first record or not at all: later trouble is a record's `error`."""
    faults: list[TableRecord] = []
    lines = _lines(path, faults)
    opening = list(islice(lines, OPENING_LINES))
    if faults and not opening:
        raise Misconfigured(faults[0].error)
    if opening and "\0" in opening[0][1][:4]:
        raise Misconfigured("it is not UTF-8 text; save it as UTF-8")
    if _name(path).endswith(_CSV_SUFFIXES):
        yield from _read_csv(opening, lines)
    elif _is_json_lines(opening):
        yield from (_json_record(number, line) for number, line in chain(opening, lines) if line.strip())
    else:
        yield from _read_json_document(path)
        return
    yield from faults


def _name(path: Path) -> str:
    return path.name.lower().removesuffix(".gz")


def _open(path: Path, errors: str) -> IO[str]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding="utf-8-sig", errors=errors)


def _lines(path: Path, faults: list[TableRecord]) -> Iterator[Line]:
    """Numbered lines from the first that is not blank, cut just past the limit."""
    number, begun = 0, False
    try:
        with _open(path, errors="surrogateescape") as file:
            while line := file.readline(MAX_LINE_CHARACTERS + 1):
                rest = line
                while rest and not rest.endswith("\n"):
                    rest = file.readline(MAX_LINE_CHARACTERS)
                number, begun = number + 1, begun or not line.isspace()
                if begun:
                    yield number, line.removeprefix("\ufeff")  # Concatenated files have a BOM each.
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        faults.append(TableRecord(number + 1, {}, f"it cannot be read from line {number + 1} on: {cause}"))


def _record(
    number: int, line: str, pairs: Iterable[tuple[str, object]], error: str | None = None
) -> TableRecord:
    named = {name.strip().lower(): value for name, value in pairs}
    aliased = {column: named[alias] for alias, column in _ALIASES.items() if alias in named}
    try:
        line.encode()
    except UnicodeEncodeError:
        error = "the line is not UTF-8; save the file as UTF-8"
    return TableRecord(number, aliased | named, _TOO_LONG if len(line) > MAX_LINE_CHARACTERS else error)


def _is_json_lines(opening: list[Line]) -> bool:
    """An array or its wrapper may also have one post on each line, so the first lines are looked at too."""
    if not opening:
        return True
    if len(filled := [line for line in opening if line[1].strip()]) == 1:
        _refuse_if_wrapper(_json_record(*filled[0]))
    if _ARRAY_START.match("".join(line for _, line in opening[:3])) or opening[0][1].strip() == "{":
        return False
    return any(_is_post(_json_record(number, line)) for number, line in opening)


def _is_post(record: TableRecord) -> bool:
    return "text" in record.fields or "media" in record.fields


def _refuse_if_wrapper(only: TableRecord) -> None:
    """A file's only object may be a post with its replies, or a title with the posts. Do not guess which."""
    for name, value in only.fields.items() if _is_post(only) else ():
        items = value if isinstance(value, list) and name not in COLUMNS else ()
        if any(_is_post(_object_record(1, "", item)) for item in items):
            raise Misconfigured(f"it is a post that also holds an array of posts, `{name}`; keep only one")


def _read_json_document(path: Path) -> list[TableRecord]:
    """Read an array of posts, one post, or an object that holds such an array, as most APIs answer."""
    try:
        with _open(path, errors="strict") as file:
            text = file.read(MAX_DOCUMENT_CHARACTERS + 1)
        if len(text) > MAX_DOCUMENT_CHARACTERS:
            raise ValueError(f"it is over {MAX_DOCUMENT_CHARACTERS:,} characters, so write one post a line")
        document = _parse_json(text)
    except UnicodeDecodeError:
        raise Misconfigured("it is not UTF-8 text; save it as UTF-8") from None
    except (OSError, EOFError, zlib.error, ValueError, RecursionError) as error:
        raise Misconfigured(
            f"it has no line with a `text` or `media` field, and is not one JSON array of posts: {error}"
        ) from None
    arrays = [document]
    if isinstance(document, dict):
        _refuse_if_wrapper(only := _object_record(1, "", document))
        arrays = [[document]] if _is_post(only) else list(document.values())
    tables = [
        [_object_record(number, "", item) for number, item in enumerate(array, 1)]
        for array in arrays
        if isinstance(array, list)
    ]
    with_posts = [records for records in tables if any(map(_is_post, records))]
    if len(with_posts) > 1:
        raise Misconfigured("it holds more than one array of posts")
    if not with_posts and tables != [[]]:
        raise Misconfigured("its objects have no `text` or `media` field")
    return with_posts[0] if with_posts else []


def _json_record(number: int, line: str) -> TableRecord:
    try:
        value = _parse_json(line.strip().removesuffix(","))
    except (ValueError, RecursionError) as error:
        return _record(
            number, line, (), f"the line is not JSON: {getattr(error, 'msg', 'too deeply nested')}"
        )
    return _object_record(number, line, value)


def _object_record(number: int, line: str, value: object) -> TableRecord:
    if not isinstance(value, dict):
        return _record(number, line, (), "the row is not a JSON object")
    return _record(number, line, value.items())


def _read_csv(opening: list[Line], rest: Iterator[Line]) -> Iterator[TableRecord]:
    if not opening:
        return
    index, separator, header = _find_header(opening)
    spaced = f"{separator} " in opening[index][1]  # Typed by hand, with a space after each separator.
    rows = _split_rows(chain(opening[index + 1 :], rest), separator, spaced, len(header))
    for number, source, cells, error in rows:
        if not any(cell.strip() for cell in cells) or (len(header) > 1 and _column_names(cells) == header):
            continue
        # In a row that leaves out its last columns, the rest of an unquoted text lands in the next one.
        after_text = cells[header.index("text") + 1 :][:1] if "text" in header and '"' not in source else ()
        spilled = separator == "," and any(re.match(r" \w{4}| \w+ \w", cell) for cell in after_text)
        if spilled or any(cell.strip() for cell in cells[len(header) :]):
            error = (
                error or f"the row has more cells than it should; put quotes around text with {separator!r}"
            )
        yield _record(number, source, zip(header, cells, strict=False), error)


def _find_header(opening: list[Line]) -> tuple[int, str, list[str]]:
    """The line, and the separator, that give the most known columns. Whatever is above it is a title."""
    best, most = None, 0
    for index, (_, line) in enumerate(opening):
        for separator in ",;\t|":
            names = _column_names(
                next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])
            )
            known = len({*names} & {*COLUMNS, *_ALIASES})
            if not {"text", "media"} & {*names} or known <= most:
                continue
            # A post may list such words too, but then most lines below it lack the separator.
            below = [separator in row for _, row in opening[index + 1 :] if row.strip()]
            if best is None or 2 * sum(below) > len(below):
                best, most = (index, separator if separator in line else _ONE_COLUMN, names), known
    if best is None:
        raise Misconfigured("no header row names a `text` or `media` column")
    if twice := [name for name in sorted(COLUMNS) if best[2].count(name) > 1]:
        raise Misconfigured(f"the header has two columns named `{twice[0]}`")
    return best


def _column_names(cells: list[str]) -> list[str]:
    names = [cell.strip().lower() for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


def _split_rows(
    lines: Iterator[Line], separator: str, spaced: bool, columns: int
) -> Iterator[tuple[int, str, list[str], str | None]]:
    """Rows as (line, source, cells, error). A stray quote spoils its own line, not those that follow."""
    taken: list[Line] = []
    again: deque[Line] = deque()

    def feed() -> Iterator[str]:
        while len(taken) < MAX_ROW_LINES and (line := again.popleft() if again else next(lines, None)):
            taken.append(line)
            yield line[1]

    while True:
        taken.clear()
        error = None
        try:
            cells = next(csv.reader(feed(), delimiter=separator, skipinitialspace=spaced, strict=True))
        except StopIteration:
            return
        except csv.Error as fault:
            again.extendleft(reversed(taken[1:]))
            del taken[1:]
            cells = taken[0][1].removesuffix("\n").split(separator)
            # Tab-separated files and plain lists are often written with no quoting at all.
            error = None if separator in ("\t", _ONE_COLUMN) else f"the row's quotes do not pair up ({fault})"
        if separator == "\t" and taken[1:] and all(line.count("\t") + 1 >= columns for _, line in taken):
            again.extendleft(reversed(taken[1:]))
            del taken[1:]
            error = "its quotes enclose lines that look like rows of their own; save the file as CSV"
        yield taken[0][0], "".join(line for _, line in taken), cells, error
