"""Words that are spelt out letter by letter, cut apart, run together or oddly separated."""

from collections import Counter
from itertools import groupby, pairwise

import regex

from models.text.disguises.lexicon import (
    MAIN_LANGUAGES,
    RUDE_WORDS,
    frequency,
    is_common_english,
    is_real,
    is_word,
    segment,
)
from models.text.disguises.spelling import read

_SINGLE = r"(?:[\p{L}\d]|[@$!](?=[ .][\p{L}\d@$]))(?![\p{L}\p{M}\d]|\*\w\w)"
_SPELT_OUT = regex.compile(
    rf"(?<![\p{{L}}\p{{M}}\d]|\w\w['*])(?P<letter>[\p{{L}}\d])(?![\p{{L}}\p{{M}}\d])"
    rf"(?:(?P<gap>[^\p{{L}}\p{{M}}\d]{{1,7}}?)(?P<letter>{_SINGLE})){{2,}}"
)
_WORD_OR_GAP = regex.compile(r"([\p{L}\p{M}\d]+(?:'\p{L}+)?)")
_EMOJI = regex.compile(r"[\p{Extended_Pictographic}\p{Emoji_Modifier}]+")
_CUT = regex.compile(r"(?<![\p{L}\p{M}\d])\p{L}++(?:[^\p{L}\p{M}\d\s'‘`@$!*#()\[\]]{1,2}\p{L}++)+(?!\d)")
_CAMEL_CASE = regex.compile(r"(?<=\p{Ll})(?=\p{Lu})|(?<=\p{Lu})(?=\p{Lu}\p{Ll})|_")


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
    small = small.translate(str.maketrans("013457@$!", "oieastasi"))
    words = max(segment(small, language) for language in MAIN_LANGUAGES).words
    # Letters that belong to no word stay together.
    return " ".join((" " if known else "").join(run) for known, run in groupby(words, is_word))


def replace_separators(text: str) -> str:
    """Turns "go.kill.yourself" and "go 👏 kill 👏 yourself" into words with spaces."""
    parts = _WORD_OR_GAP.split(text)
    kinds = [gap if gap.isascii() else _EMOJI.sub("👏", gap) for gap in parts[2:-1:2]]
    separators, at = set(), 0
    for kind, run in groupby(kinds):
        count = len(list(run))
        if _is_separator(kind, count):
            words = parts[2 * at + 1 : 2 * (at + count) + 2 : 2]
            if sum(map(_is_readable, words)) >= 0.7 * len(words):
                separators.add(kind)
        at += count
    if not separators:
        return text
    for at, kind in enumerate(kinds):
        if kind in separators:
            parts[2 * at + 2] = " "
        elif kind[0] in ".,!?" and kind[1:] in separators:
            parts[2 * at + 2] = f"{kind[0]} "
    return "".join(parts)


def _is_separator(gap: str, repeats: int) -> bool:
    """Whether a gap that comes between so many words in a row stands for a space."""
    if len(gap) > 8 or gap.isspace() or "\n" in gap or gap in (", ", " #", "#"):
        return False
    # Hyphens, slashes and punctuation join a few words in ordinary text too.
    return repeats >= (2 if "👏" in gap else 4 if " " in gap else 3 if gap in "-/" else 2)


def _is_readable(word: str) -> bool:
    reading = read(word)
    return is_word(word.lower()) or bool(reading and reading.certain) or (len(word) > 1 and is_real(word))


def join_fragments(text: str) -> str:
    """Turns "id.iot" into "idiot", but leaves "e-mail" and "and/or"."""

    def join(found: regex.Match[str]) -> str:
        parts = regex.findall(r"\p{L}+", found[0].lower())
        whole = "".join(parts)
        apart = sum(frequency(part) - 9 if is_word(part) else -7 for part in parts)
        hyphenated = "-" in found[0] and (len(parts[0]) < 2 or all(map(is_word, parts)) or len(parts[-1]) > 4)
        likelier = len(whole) > 3 and is_common_english(whole) and frequency(whole) - 9 > apart + 1
        return whole if likelier and not hyphenated else str(found[0])

    return str(_CUT.sub(join, text))


def split_words(joined: str, *, hashtag: bool = False) -> str:
    """Turns "KillYourself" and "killyourself" into two words, but leaves names such as "GitHub"."""
    small = joined.lower()
    if frequency(small) >= (3 if hashtag else 2.3):
        return joined
    parts = [part for part in _CAMEL_CASE.split(joined) if part]
    is_phrase = len(parts) > (1 if hashtag else 2)
    if is_phrase and sum(len(part) for part in parts if _is_readable(part)) >= 0.6 * len(joined):
        return " ".join(parts)
    if not (small.isascii() and small.isalpha()):
        return joined
    log_probability, words = segment(small, "en")
    rude = any(word in RUDE_WORDS and len(word) > 3 for word in words)
    if not all(word in RUDE_WORDS or (is_common_english(word) and word not in "eoy") for word in words):
        return joined
    # Names and foreign words can often be cut into rare or very short words.
    likely = log_probability >= (-0.9 if hashtag else -0.85 if rude else -0.78) * len(joined)
    return " ".join(words) if likely and len(words) > (1 if rude else 2) else joined
