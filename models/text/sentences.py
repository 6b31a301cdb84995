"""Cuts text into pieces short enough to quote."""

import regex

MAX_CHARACTERS = 300

_OPENERS = "The|This|These|That|It|We|My|Our|You|There|Please|Note|Ignore|Thanks?|Have|Hope|Just|Anyway"
_SENTENCE_END = regex.compile(
    r'(?:"[^"\n]{1,200}"|“[^”\n]{1,200}”|「[^」\n]{1,200}」)(*SKIP)(*FAIL)'  # A quotation stays whole.
    r"|\n|(?<=[.!?])\s|(?<=[。！？])"
    r'|(?<=[.!?]["”)]|\p{Extended_Pictographic}\p{Mark}?) (?=\p{Lu})'
    rf"|(?<=\b\p{{Ll}}{{2,20}}) (?=(?:{_OPENERS})\b[\w']* \p{{Ll}})"  # Posts often lack a full stop.
)
# A long sentence is cut at the end of a word, or else anywhere.
_PIECE = regex.compile(rf"(?s)(?=\S)(?:.{{1,{MAX_CHARACTERS}}}(?=\s|\Z)|.{{1,{MAX_CHARACTERS}}})")
# Ordinary sentences seldom have 23 words in a row without a comma, but unpunctuated filler does.
_RUN_ON = regex.compile(r"(?<!\S)(?:[^\s,;:]{2,}+ (?:[^\s,;:] )?){23}")
_PHRASE = regex.compile(r"\S+(?:\s+\S+){0,3}")


def sentences(text: str) -> list[str]:
    """Substrings of at most `MAX_CHARACTERS`, in order. Only white space is left out."""
    pieces = (piece.strip() for part in _SENTENCE_END.split(text) for piece in _PIECE.findall(part))
    return list(filter(None, pieces))


def phrases(sentence: str) -> list[str]:
    """The sentence itself, or groups of four words if it may be several that lack their punctuation."""
    return list(_PHRASE.findall(sentence)) if _RUN_ON.search(sentence) else [sentence]
