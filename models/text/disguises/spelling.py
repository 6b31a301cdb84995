"""Words respelt with look-alike letters, accents, digits, symbols or stretched letters."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from string import ascii_lowercase
from typing import Literal, NamedTuple

import regex

from models.text.disguises.letters import look_alikes
from models.text.disguises.lexicon import (
    MAX_LETTERS,
    RUDE_WORDS,
    complete,
    frequency,
    is_common_english,
    is_real,
    is_word,
    most_likely,
)

LEET = {"0": "o", "1": "il", "2": "z", "3": "e", "4": "a", "5": "s", "6": "gb", "7": "t", "8": "b", "9": "g"}
LEET |= {"@": "a", "$": "s", "!": "il", "|": "li", "+": "t", "*": ascii_lowercase, "I": "il"}
# Quantities and names such as 100k, 5am, 1st, $50, 4x4, mp3, top5 and h5n1.
_NUMERIC = regex.compile(
    r"\P{L}*\d(?:\p{L}{1,2}|'s|mins?)?|\d+x\d+|\p{L}{1,3}\d+|\p{L}+[5-9]|\p{L}\d\p{L}\d?"
)
# Rude words with two inner letters swapped, or with a v for a u.
_MISSPELT = {
    spelling: word
    for word in RUDE_WORDS
    for at in range(1, len(word) - 2)
    for spelling in (word[:at] + word[at + 1] + word[at] + word[at + 2 :], word.replace("u", "v"))
}
# Star ratings, names hidden from search as "R*****" is for Reddit, and abbreviations such as SIPC.
_NOT_RUDE = regex.compile(r"\d\*+|(?!F\*|S\*{3}$)\p{Lu}\*+|(?!FCUK)[A-UW-Z]{4}")
_PRICE = regex.compile(r"\p{Currency_Symbol}\d+|\d+\p{Currency_Symbol}")
_STRETCHED = regex.compile(r"(\p{L})\1\1")
_LATIN = regex.compile(r"\p{Latin}")
_CYRILLIC = regex.compile(r"\p{Cyrillic}")
_FOREIGN = regex.compile(r"[^\p{Latin}\p{Common}]")
_TO_CYRILLIC = str.maketrans(
    "abcehkmnoptuxyABCEHKMOPTXY036αορκπτᴧᴨᴩʍɜ", "авсенкмпортихуАВСЕНКМОРТХУозбаоркптлпрмз"
)


class Reading(NamedTuple):
    word: str
    kind: Literal["symbols", "letters", "repeats", "typos"]  # What the disguise is made of.
    certain: bool  # If not, the spelling is also an ordinary one, as "15" is for "is".


def respell(words: Sequence[str]) -> list[str]:
    """The words of one text, in plain spelling. A doubtful word changes only among many certain ones."""
    if restored := _as_cyrillic(words):
        return [word if _CYRILLIC.search(word) else _plain(word) for word in restored]
    readings = list(map(read, words))
    # Anyone makes a typo, so none is certain, and it takes two to show a disguise even in a short text.
    counts = Counter(each.kind for each in readings if each and (each.certain or each.kind == "typos"))
    kinds = {
        kind
        for kind, count in counts.items()
        if count >= max(2, len(words) / 6) or (kind != "typos" and count >= len(words) / 3)
    }
    mostly_latin = 2 * sum(not _FOREIGN.search(word) for word in words) > len(words)

    def plain(word: str, reading: Reading | None) -> str:
        if not reading and kinds & {"symbols", "letters"}:
            return _transliterate(word)
        if not reading:
            return _correct_rare(word) if "typos" in kinds else word
        stray = mostly_latin and len(word) > 2 and _FOREIGN.search(word) and not is_real(word)
        return reading.word if reading.certain or reading.kind in kinds or stray else word

    return list(map(plain, words, readings))


@lru_cache(1 << 16)
def read(word: str) -> Reading | None:
    """The known word that this one may be a disguise of."""
    small = word.lower()
    only_letters, stretched = small.replace("'", "").isalpha(), bool(_STRETCHED.search(small))
    if len(small) > 1 and set(small) in ({"a"}, {"i"}):
        return Reading(small[0], "repeats", certain=False)
    if small.isascii() and only_letters and frequency(small) >= (3.5 if stretched else 2.5):
        return None
    if rude := _unmask(small) if "*" in word else _misspelt_rude(small):
        return None if is_real(small) or _NOT_RUDE.fullmatch(word) else Reading(rude, "symbols", certain=True)
    if _PRICE.fullmatch(word) or word.endswith("*"):
        return None
    plain = complete(_choices(word))
    if not plain or plain == small or not is_word(plain):
        return _typo(small)
    if not only_letters:
        ordinary = _NUMERIC.fullmatch(small) or frequency(small) >= 2.5 or len(word) == 1
        return Reading(plain, "symbols", certain=not ordinary)
    if stretched and small.isascii():
        return Reading(plain, "repeats", certain=True) if len(set(small)) > 1 else None
    if _FOREIGN.search(small):
        return Reading(plain, "letters", certain=bool(_LATIN.search(small)))
    certain = len(plain) > 2 + small.isascii() and is_common_english(plain) and not is_real(small)
    return Reading(plain, "repeats" if small.isascii() else "letters", certain)


def is_readable(word: str) -> bool:
    """Whether it is a word of any language, or a disguise of one."""
    reading = read(word)
    return is_word(word.lower()) or bool(reading and reading.certain) or (len(word) > 2 and is_real(word))


def _plain(word: str) -> str:
    reading = read(word)
    return reading.word if reading and reading.certain else word


def _choices(word: str) -> list[Sequence[str]]:
    """What each letter, or run of one letter, may stand for."""
    choices: list[Sequence[str]] = []
    only_letters = word.isascii() and word.isalpha()
    for character, run in groupby(word.lower() if word.isupper() and word.isascii() else word):
        count, letters = len(list(run)), _letters(character)
        if character == "*" and word.count("*") > 1:
            letters = "aeiou"  # With several stars, too many words would fit otherwise.
        if character != "*" and (count > 2 or (count == 2 and only_letters)):
            choices.append([letter * times for letter in letters for times in (1, 2)])
        else:
            choices += [letters] * count
    return choices if len(choices) <= MAX_LETTERS else [[]]


def _letters(character: str) -> str:
    if character.isascii():
        return LEET.get(character, character.lower())
    return look_alikes(character) + character.lower()


def _unmask(word: str) -> str | None:
    """The rude word that fits, so that "s**t" is not "sent"."""
    same_length = (rude for rude in RUDE_WORDS if len(rude) == len(word))
    return next((rude for rude in same_length if all(map(str.count, map(_letters, word), rude))), None)


def _misspelt_rude(word: str) -> str | None:
    """A short word is not read by its sound, because it may be an abbreviation, as "pizz" is."""
    spoken = _by_sound(word) if len(word) > 4 else word
    return spoken if spoken != word and spoken in RUDE_WORDS else _MISSPELT.get(word)


def _typo(word: str) -> Reading | None:
    found = None if is_real(word) else _correct(word)
    return Reading(found, "typos", certain=False) if found else None


def _correct_rare(word: str) -> str:
    """Among many typos, a rare word such as "tht" is one too if its correction is far commoner."""
    small = word.lower()
    found = _correct(small) if frequency(small) < 4 else None
    return found if found and frequency(found) > frequency(small) + 1.5 else word


def _correct(word: str) -> str | None:
    """The common English word that was spelt by its sound, or with two letters swapped or a vowel missing."""
    if not (3 <= len(word) <= MAX_LETTERS and word.isascii() and word.isalpha()):
        return None
    swapped = [word[:at] + word[at + 1] + word[at] + word[at + 2 :] for at in range(1, len(word) - 1)]
    filled = [word[:at] + vowel + word[at:] for at in range(1, len(word) + 1) for vowel in "aeiou"]
    candidates = (each for each in (_by_sound(word), *swapped, *filled) if each != word)
    return most_likely(filter(is_common_english, candidates))


def _by_sound(word: str) -> str:
    return word.replace("ph", "f").replace("kk", "ck").replace("z", "s")


def _transliterate(word: str) -> str:
    """Letter by letter, for a word that is in no dictionary."""
    if _NUMERIC.fullmatch(word) or "*" in word or not _LATIN.search(word) or is_real(word):
        return word
    return "".join(_letters(character)[0] for character in word)


def _as_cyrillic(words: Sequence[str]) -> list[str] | None:
    """If the text is in Russian or a related language, its words with their Latin look-alikes undone."""
    mixed = {word: word.translate(_TO_CYRILLIC) for word in words if _CYRILLIC.search(word)}
    restored = {word: each for word, each in mixed.items() if not _LATIN.search(each)}
    real = sum(len(each) for each in restored.values() if len(each) > 2 and is_real(each))
    if 3 * real <= sum(map(len, mixed)):
        return None
    return [
        word if regex.fullmatch(r"[\p{Cyrillic}\d]+", word) else restored.get(word, word) for word in words
    ]
