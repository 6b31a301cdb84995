"""Reads the invented, model-written posts in `posts/`."""

from pathlib import Path

from models.training.text.corpus import LABELS, CorpusRow

WRITTEN = "written"


def written_posts() -> list[CorpusRow]:
    """Most posts name only their main label, so the others are known to be absent only from safe posts."""
    rows = []
    for file in sorted(Path(__file__).with_name("posts").glob("*.tsv")):
        for number, line in enumerate(file.read_text("utf-8").splitlines(), 1):
            names, text = line.split("\t")
            labels = () if names == "safe" else tuple(names.split(","))
            rows.append(
                CorpusRow(f"{file.stem}:{number}", text, labels, labels or LABELS, file.name[:2], WRITTEN)
            )
    return rows
