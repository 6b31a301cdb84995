"""Text normalisation, which is the same in training and in serving."""

import html
import unicodedata

import regex

_INVISIBLE = regex.compile(r"[\p{Default_Ignorable_Code_Point}\p{Cf}\p{Cs}]")
# The look-behinds stop a pattern from being retried inside a word, which keeps matching linear in time.
_PLACEHOLDERS = [
    (regex.compile(r"(?:https?|at)://[!-~]+|\bwww\.[!-~]+"), "[url]"),
    (regex.compile(r"\bdid:(?:plc|web):[a-z0-9.:%-]+"), "[did]"),
    (regex.compile(r"(?<![a-z0-9._+-])[a-z0-9._+-]++@[a-z0-9-]++(?:\.[a-z0-9-]+)+"), "[email]"),
    (regex.compile(r"(?<![a-z0-9])@[a-z0-9_-]+(?:\.[a-z0-9-]+)*"), "@user"),
    (regex.compile(r"(?<!\d)(?:\+\d{1,3} ?)?\(?\d{3}\)?[ .-]\d{3}[ .-]\d{4}\b"), "[phone]"),
    (regex.compile(r"<(?=(?:/?s|pad|unk|mask)>)"), "< "),  # Typed special tokens become plain text.
]


def normalise(text: str) -> str:
    """Undoes invisible characters, fancy letters and case, and masks handles and links."""
    text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text))
    text = html.unescape(text.lower()).replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    for pattern, placeholder in _PLACEHOLDERS:
        text = pattern.sub(placeholder, text)
    return " ".join(text.split())
