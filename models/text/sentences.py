"""Cuts text into pieces short enough to quote."""

import regex

# Cut at the end of a sentence or line if there is one, or else at the end of a word, or else anywhere.
_SENTENCE = regex.compile(
    r"(?=\S)(?:.{1,299}?(?:[.!?](?=\s)|[。！？]|$)|.{1,300}(?=\s)|.{1,300})", regex.MULTILINE
)


def sentences(text: str) -> list[str]:
    """Substrings of at most 300 characters, in order. Only white space is left out."""
    return [found.strip() for found in _SENTENCE.findall(text)]
