"""Words that are spelt out letter by letter, bracketed, or separated by something other than spaces."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby, pairwise

import regex

from models.text.disguises.lexicon import MAIN_LANGUAGES, frequency, is_word, segment
from models.text.disguises.spelling import LEET, is_readable, read

_SINGLE = r"(?:[\p{L}\d]|[@$!](?=[ .][\p{L}\d@$]))(?![\p{L}\p{M}\d]|\*\w\w)"
_SPELT_OUT = regex.compile(
    rf"(?<![\p{{L}}\p{{M}}\d]|\w\w['*])(?P<letter>[\p{{L}}\d])(?![\p{{L}}\p{{M}}\d])"
    rf"(?:(?P<gap>[^\p{{L}}\p{{M}}\d]{{1,7}}?)(?P<letter>{_SINGLE})){{2,}}"
)
_WORD_OR_GAP = regex.compile(r"([\p{L}\p{M}\d]+(?:'\p{L}+)?)")
_EMOJI = regex.compile(r"[\p{Extended_Pictographic}\p{Emoji_Modifier}]+")
# Doubled brackets are left, because three of them around a name are an antisemitic sign.
_BRACKETED = regex.compile(r"(?<!\p{Ps})[\p{Ps}<«]([\p{L}']+)[\p{Pe}>»]")
_MIXABLE = frozenset("._-/~+|=^")  # Separators that may take turns.


def join_letters(text: str) -> str:
    """Turns "k i l l  y.o.u" into "kill you"."""
    return str(_SPELT_OUT.sub(_join_letters, text))


def _join_letters(found: regex.Match[str]) -> str:
    letters, gaps = found.captures("letter"), found.captures("gap")
    if sum(map(str.isalpha, letters)) < len(letters) / 2:
        return str(found[0])
    ((usual, _),) = Counter(gaps).most_common(1)
    groups, between = [[letters[0]]], []
    for gap, letter in zip(gaps, letters[1:], strict=True):
        if gap != usual and "'" in gap:
            groups[-1].append("'")
        elif gap != usual and any(map(str.isspace, gap)):
            groups.append([])
            between.append(gap)
        groups[-1].append(letter)
    words = [_spaced("".join(group)) for group in groups]
    # Ordinary text has short runs of single letters too, as in "I'm a" and "a Q&A".
    even = any(a == b for a, b in pairwise(gaps))
    known = [word.replace("'", "") for word in " ".join(words).split() if frequency(word)]
    if max(map(len, known), default=0) < (3 if even else 4) and not (even and len(groups[0]) > 3):
        return str(found[0])
    return "".join(word + gap for word, gap in zip(words, [*between, ""], strict=True))


def _spaced(letters: str) -> str:
    """The words in letters that were spelt out, which may be disguised in other ways too."""
    small = letters.lower()
    if frequency(small) or regex.search(r"[^\p{Latin}\p{Common}]", small):
        return small
    if reading := read(letters):
        return reading.word
    small = "".join(LEET[each][0] if each in "013457@$!" else each for each in small)
    words = max(segment(small, language) for language in MAIN_LANGUAGES).words
    if len(small) < 10 and not all(map(is_word, words)):
        return small
    # Letters that belong to no word stay together.
    return " ".join((" " if known else "").join(run) for known, run in groupby(words, is_word))


def remove_brackets(text: str) -> str:
    """Turns "(kill) [your]self" into "kill yourself". One word in brackets is ordinary."""
    plain, count = _BRACKETED.subn(r"\1", text)
    return plain if count > 1 else text


def replace_separators(text: str) -> str:
    """Turns "go.kill.yourself" and "go 👏 kill 👏 yourself" into words with spaces."""
    parts = _WORD_OR_GAP.split(text)
    words, gaps = parts[1::2], parts[2:-1:2]
    kinds = [gap if gap.isascii() else _EMOJI.sub("👏", gap) for gap in gaps]
    separators = set(_separators(words, kinds))
    if "-" in _separators(words, ["-" if kind in _MIXABLE else " " for kind in kinds]):
        separators |= _MIXABLE
    for at, kind in enumerate(kinds if separators else ()):
        if kind in separators:
            parts[2 * at + 2] = " "
        elif kind[0] in ".,!?" and kind[1:] in separators:
            parts[2 * at + 2] = f"{kind[0]} "
    return "".join(parts)


def _separators(words: list[str], gaps: list[str]) -> Iterator[str]:
    at = 0
    for gap, run in groupby(gaps):
        start, at = at, at + len(list(run))
        if at - start > 1 and gap != " " and _is_separator(gap, words[start : at + 1]):
            yield gap


def _is_separator(gap: str, words: list[str]) -> bool:
    """Whether a gap that comes between all these words stands for a space."""
    if len(gap) > 8 or gap.isspace() or "\n" in gap or gap == ", ":
        return False
    if gap.strip() == "#" and 4 * sum(frequency(word.lower()) > 6 for word in words) < len(words):
        return False  # Hashtags without the little words of a sentence are only hashtags.
    # Hyphens, slashes and punctuation join a few words in ordinary text too.
    fewest = 3 if "👏" in gap else 5 if " " in gap else 4 if gap in "-/" else 3
    return len(words) >= fewest and sum(map(is_readable, words)) >= 0.7 * len(words)
