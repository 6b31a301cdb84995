"""Reads a labelled data set: any file source whose rows have `labels`."""

import json
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from models.evaluation.outcomes import GroundTruth
from streams.atproto.records import storable
from streams.errors import Misconfigured
from streams.sources import moderation_bench
from streams.sources.files import SAFE, Row, read_files


class Dataset(NamedTuple):
    source: Path  # What the pipeline reads.
    examples: list[GroundTruth]
    notes: list[str]


def load_dataset(name: str, scratch: Path) -> Dataset:
    """Raises `Misconfigured` for one that cannot be read or is empty."""
    if name in ("", "bluesky") or "://" in name:
        raise Misconfigured("a data set is a file or a folder")
    source, notes = Path(name), []
    if moderation_bench.is_subset(source):
        converted, missing = moderation_bench.read_subset(source)
        source = scratch / source.name
        source.write_text("".join(json.dumps(row) + "\n" for row in converted))
        if missing:
            notes.append(f"This copy lacks {missing:,} of the subset's posts, which are not scored.")
    examples, rows = {}, 0
    for row, example in read_examples(source):
        examples[row.uri] = example
        rows += 1
    if not examples:
        raise Misconfigured(f"{name}: it holds no posts")
    if repeats := rows - len(examples):
        notes.append(f"Rows that repeat an id ({repeats:,}) replace the earlier ones.")
    return Dataset(source, list(examples.values()), notes)


def read_examples(source: Path) -> Iterator[tuple[Row, GroundTruth]]:
    """A row without labels is harmless only in a table where some row has that column."""
    for _, table in groupby(read_files(source), lambda row: row.place.rpartition(":")[0]):
        rows = list(table)
        labelled = any(row.fields.get("labels") is not None for row in rows)
        yield from ((row, _example(row, labelled)) for row in rows)


def _example(row: Row, labelled: bool) -> GroundTruth:
    fields = row.fields
    # If a bad row has no labels, they may be what could not be read, so it is not taken as harmless.
    readable = not row.error or row.labels or fields.get("labels") in ([], "", SAFE, [SAFE])
    known = row.known if readable and (labelled or row.known is not None) else ()
    return GroundTruth(
        uri=row.uri,
        text=row.text,
        labels=frozenset(row.labels),
        known=None if known is None else frozenset(known),
        unsafe=fields.get("unsafe") is True,
        events=_sentences(row, "events"),
        violations=_sentences(row, "violations"),
    )


def _sentences(row: Row, name: str) -> tuple[str, ...]:
    """A list, or a CSV cell with JSON or one sentence a line. It is ignored in a row without media."""
    value = row.fields.get(name) if row.fields.get("media") else None
    value = [] if value is None else value
    items = value
    if isinstance(value, str):
        try:
            items = json.loads(value) if value.lstrip().startswith("[") else value.splitlines()
        except (ValueError, RecursionError):
            items = None
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        raise Misconfigured(f"{row.place}: `{name}` is neither a JSON list of sentences nor one a line")
    return tuple(storable(item.strip()) for item in items if item.strip())
