"""Expands the model-written templates in `sentences/` into labelled rows.

A template file has `$slot = a | b` lines, `[label label]` headings, and sentences in which `{slot}`
and `(a|b)` are filled at random. Sentences under the harmless headings have no label. Those under `chatter`
and `prose` are also used as filler around others, so that neither length nor tone predicts the label.
"""

import random
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from models.training.text.corpus import LABELS, CorpusRow

_HARMLESS = {"safe", "identity", "chatter", "prose"}
_CHOICE = re.compile(r"\(([^()]*)\)")
_SLOT = re.compile(r"\{(\w+)\}")
_ENDINGS = ("", "", "", "", ".", ".", "!", "!!", "...", " 😂", " 🙄", " ❤️", " [url]")
_DRAWS = 12
_DRAWS_WITH_SLOTS = 28


class _Language:
    def __init__(self, code: str, files: list[Path]) -> None:
        self.code = code
        self.random = random.Random(code)
        self.slots: dict[str, list[str]] = {}
        self.sections: dict[str, list[str]] = defaultdict(list)
        heading = ""
        for line in (line for file in files for line in file.read_text("utf-8").splitlines()):
            if line.startswith("$"):
                name, values = line[1:].split(" = ")
                self.slots[name] = values.split(" | ")
            elif line.startswith("["):
                heading = line.strip("[]")
            elif line and not line.startswith("#"):
                self.sections[heading].append(line)

    def fill(self, template: str) -> str:
        text = _CHOICE.sub(lambda found: self.random.choice(found[1].split("|")), template)
        text = _SLOT.sub(lambda found: self.random.choice(self.slots[found[1]]), text)
        return " ".join(text.split()).replace(" ,", ",")

    def draw(self, heading: str) -> str:
        return self.fill(self.random.choice(self.sections[heading]))

    def augment(self, text: str, heading: str) -> str:
        """Most sentences only get an ending. The others are mixed with filler."""
        draw = self.random.random()
        if draw > 0.25:
            return text + self.random.choice(_ENDINGS)
        parts = [text, self.draw("chatter")]
        if draw < 0.1 and "prose" in self.sections:
            parts = [text, self.draw(heading), self.draw("prose"), self.draw("prose")]
        self.random.shuffle(parts)
        return ". ".join(part.rstrip(".") for part in parts)

    def rows(self) -> Iterator[CorpusRow]:
        for heading, templates in self.sections.items():
            labels = () if heading in _HARMLESS else tuple(heading.split())
            # Hatred and threats are mostly rude too, but need not be.
            unsure = {"rude"} if {"intolerant", "threat"} & set(labels) else set()
            known = tuple(label for label in LABELS if label not in unsure)
            for template in templates:
                self.random.seed(template)  # Editing one line leaves the others' rows as they were.
                draws = _DRAWS_WITH_SLOTS if "{" in template else _DRAWS
                for text in dict.fromkeys([self.fill(template) for _ in range(draws)]):
                    yield CorpusRow(
                        template, self.augment(text, heading), labels, known, self.code, "generated"
                    )


def generate() -> list[CorpusRow]:
    files = defaultdict(list)
    for file in sorted(Path(__file__).with_name("sentences").glob("*.txt")):
        files[file.name[:2]].append(file)
    return [row for code, found in files.items() for row in _Language(code, found).rows()]
