"""The lists of a policy: words, domains, hashes and accounts, written out or kept in files.

A wrong entry can label every post, so one that is ambiguous raises `ValueError` with its line.
"""

import csv
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

MAX_BYTES = 200_000_000
MAX_WORD = 200  # Characters.

_COMMENT = re.compile(r"\"?(#(?!\w+[,;\t])($|[#\s,;]|\S*\s)|! |\[Adblock|sep=.$)")
_CONTROL = re.compile(r"[\0-\x08\n-\x1f]")
# Matching ignores most punctuation, so "(((them)))" or "100%" would match every "them" or "100".
_LOST_SYMBOLS = re.compile(r"^[!%&(-/:-?\[-`{-~]|[%&(),/:->@\[-`{-~-]$|^[ -/:-@]*$")
_DOMAIN = re.compile(r"(?=.{1,253}$)([a-z0-9_-]+\.)+[a-z0-9-]+")
_HOSTS_FILE = re.compile(r"(?:0\.0\.0\.0|127\.0\.0\.1|255\.255\.255\.255|[\da-f]*::[\w%]*)\s+(.+)")
_HASH = re.compile(r"(?<![\w/-])[0-9a-fA-F]{64}(?![\w.-])")
_DID = re.compile(r"did:(plc:[a-z0-9-]+|web:[\w.%-]+)", re.ASCII)


class ListKind(NamedTuple):
    headings: str  # A pattern for the heading of its column in a table.
    parse: Callable[[str], list[str]]  # Gives the entries of one cell in standard form.
    one_to_a_cell: bool = True  # If false, `parse` can pick the entry out of a whole row.


def read_list(path: Path, kind: ListKind) -> list[str]:
    """Read one entry from each line, or from one column of a table that has a heading for it."""
    rows = list(_rows(path))
    heading = re.compile(rf"#?((banned|blocked|muted|pdq)[ _-]?)?({kind.headings})s?", re.IGNORECASE)
    column, width = None, 0
    for at, (number, cells) in enumerate(rows[:5]):
        if (column := next((i for i, cell in enumerate(cells) if heading.fullmatch(cell)), None)) is None:
            continue
        # Only a line with fewer cells than the headings is surely a title, and not an entry.
        if any(sum(map(bool, above)) >= sum(map(bool, cells)) for _, above in rows[:at]):
            raise ValueError(f"{path}, line {number} is a heading; start each line above it with '# '")
        rows, width = rows[at + 1 :], max(i for i, cell in enumerate(cells, 1) if cell)
        break
    entries = []
    for number, cells in rows:
        try:
            # Under a lone heading, a comma is more likely part of the entry than the end of it.
            cell = (
                _only_cell(cells, kind)
                if column is None or width == 1
                else "".join(cells[column : column + 1])
            )
            if _CONTROL.search(cell):
                raise ValueError("the entry has a line break or a control character; is a quote left open?")
            entries += kind.parse(cell) if cell else []
        except ValueError as error:
            raise ValueError(f"{path}, line {number}: {error}") from None
    if not entries:  # A failed export would otherwise switch the list off unnoticed.
        raise ValueError(f"{path} has no entries")
    return entries


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """The cells of each line that is neither empty nor a comment."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"{path} is over the limit of {MAX_BYTES // 10**6} MB")
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8")
    numbered = enumerate((line.lstrip("\ufeff ").rstrip() for line in text.split("\n")), 1)
    lines = [(number, line) for number, line in numbered if line and not _COMMENT.match(line)]
    opening = [line for _, line in lines[:100] if not _HOSTS_FILE.match(line)]
    separator = max(",;\t", key=lambda each: sum(each in line for line in opening))
    reader = csv.reader(
        (f"{line}\n" for _, line in lines), delimiter=separator, skipinitialspace=True, strict=True
    )
    while reader.line_num < len(lines):
        number = lines[reader.line_num][0]
        try:
            cells = [cell.strip() for cell in next(reader)]
        except csv.Error as error:
            raise ValueError(f"{path}, line {number}: a quote is out of place ({error})") from None
        if any(cells):
            yield number, cells


def _only_cell(cells: list[str], kind: ListKind) -> str:
    filled = list(filter(None, cells))
    if len(filled) > 1 and kind.one_to_a_cell:
        raise ValueError(
            "it has several cells; give each entry a line, put quotes around one that has a comma, or head"
            f" the right column '{kind.headings.partition('|')[0]}'"
        )
    return " ".join(filled)


def _word(entry: str) -> list[str]:
    word = " ".join(entry.split()).partition(" # ")[0]
    if len(word) > MAX_WORD:
        raise ValueError(f"an entry is over the limit of {MAX_WORD} characters")
    if re.search(r"^\*\w|\w\*$|\\[a-z]|\.\*", word):
        raise ValueError(f"'{word}' looks like a wildcard or a pattern, which belongs in `patterns`")
    if re.fullmatch(r"\S+\.(txt|csv|tsv)", word):
        raise ValueError(f'to read a file, write {{ file = "{word}" }}')
    if _LOST_SYMBOLS.search(word):
        raise ValueError(f"'{word}' would match without its punctuation too; put it in `patterns`")
    return [word]


def _domains(entry: str) -> list[str]:
    """Also takes a site's URL, and the forms of hosts files, ad blockers and threat reports."""
    entry = re.sub(r"\s+#.*", "", entry.lower())
    if found := _HOSTS_FILE.fullmatch(entry):
        names = (name for name in found[1].split() if re.search(r"\.(?!localdomain|0$)[^.]+$", name))
        return [domain for name in names for domain in _domains(name)]
    domain = re.sub(r"^(\|\||\*?\.)|\^$", "", entry.replace("[.]", ".").replace("hxxp", "http"))
    if domain.endswith((".txt", ".csv", ".tsv")):
        raise ValueError(f'to read a file, write {{ file = "{entry}" }}')
    if not _DOMAIN.fullmatch(domain):
        from models.text.links import host_of

        page = re.sub(r"^(\w+://)?[^/?#]*/?", "", domain)
        if "@" in domain or not _DOMAIN.fullmatch(domain := host_of(domain) or ""):
            raise ValueError(f"'{entry}' is not a domain, such as example.com")
        if page:
            raise ValueError(f"'{entry}' is one page; list all of {domain}, or put the page in `patterns`")
    return [domain.removeprefix("www.") if domain.count(".") > 1 else domain]


def _hash(entry: str) -> list[str]:
    """Also takes a line of Meta's tools, which add a quality and a file's name."""
    if len(found := _HASH.findall(entry)) != 1:
        raise ValueError(f"'{entry[:100]}' should hold one PDQ hash, which is 64 hexadecimal digits")
    return [found[0].lower()]


def _account(entry: str) -> list[str]:
    if not _DID.fullmatch(did := entry.strip()):
        raise ValueError(
            f"'{entry}' is not a DID; `skysieve policy dids` gives those of handles and Bluesky lists"
        )
    return [did]


WORDS = ListKind("word|phrase|term|keyword", _word)
DOMAINS = ListKind("domain|host|hostname|url", _domains)
HASHES = ListKind("pdq|hash|hashes", _hash, one_to_a_cell=False)
ACCOUNTS = ListKind("did", _account)
