"""Which words exist, and how common they are.

Frequencies are on the Zipf scale: the base-10 logarithm of uses per billion words. "The" has 7.7.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

MAX_LETTERS = 24
MAIN_LANGUAGES = ("en", "es", "pt", "de", "fr")  # Disguised words are looked up in these.
# The words that people most often hide, which makes them likelier in a disguise than their frequency says.
RUDE_WORDS = """
    fuck fucking fucked fucker fuckers fucks motherfucker shit shitty bullshit bitch bitches ass asshole
    assholes cunt cunts dick cock pussy whore slut bastard kill killed killing die dead rape raped rapist
    murder suicide sex porn nazi nazis idiot idiots stupid moron retard retarded fag fags faggot faggots
    nigger niggers nigga tranny kike spic chink dyke jews hate damn piss puta merda mierda caralho porra
""".split()  # noqa: SIM905

_OTHER_LATIN = "it nl tr pl id sv nb da fi cs ro hu vi ca fil sh sk sl lt lv is"
_CYRILLIC_AND_GREEK = "ru uk el bg"
_MAX_PREFIXES = 200
_UNKNOWN_LETTER = -7.0  # The log-probability of a letter that is in no word.


class Segmentation(NamedTuple):
    log_probability: float  # In base 10.
    words: tuple[str, ...]


def frequency(word: str) -> float:
    """In English or, counted as a tenth, in the other main languages. It is 0 for an unknown word."""
    return _frequencies().get(word, 0.0)


def is_word(word: str) -> bool:
    """Whether it is a word of a main language. Dictionaries also list every letter and most pairs."""
    return word in "aiueoyéà" if len(word) == 1 else frequency(word) >= (4.9 if len(word) == 2 else 2.3)


def is_common_english(word: str) -> bool:
    return _language("en").get(word, 0.0) >= 3


def is_foreign(word: str) -> bool:
    """Whether it is far commoner in another language than in English."""
    return frequency(word) > _language("en").get(word, 0.0) if frequency(word) else is_real(word)


def is_real(word: str) -> bool:
    """Whether it is in ordinary use in any language whose letters can be mistaken for English ones."""
    word = word.casefold()
    others = _OTHER_LATIN if min(word) < "\N{GREEK CAPITAL LETTER HETA}" else _CYRILLIC_AND_GREEK
    return bool(frequency(word)) or any(word in _language(name) for name in others.split())


def complete(choices: Sequence[Sequence[str]]) -> str | None:
    """The likeliest word that takes one of the choices at each place."""
    words, prefixes = _sorted_words(), [""]
    for options in choices:
        longer = dict.fromkeys(prefix + option for prefix in prefixes for option in options)
        prefixes = [each for each in longer if words[bisect_left(words, each)].startswith(each)]
        if not 0 < len(prefixes) <= _MAX_PREFIXES:
            return None
    return most_likely(filter(frequency, prefixes))


def most_likely(words: Iterable[str]) -> str | None:
    return max(
        words, key=lambda word: (word in RUDE_WORDS, is_common_english(word), frequency(word)), default=None
    )


@lru_cache(4096)
def segment(letters: str, language: str) -> Segmentation:
    """The likeliest words of text without spaces, by the Viterbi algorithm. Unknown letters stay single."""
    frequencies = _language(language)
    best = [(0.0, 0)]  # For each prefix, its log-probability and where its last word starts.
    for end in range(1, len(letters) + 1):
        options = [(best[-1][0] + _UNKNOWN_LETTER, end - 1)]
        for start in range(max(0, end - MAX_LETTERS), end):
            if (word := letters[start:end]) in frequencies and (len(word) > 2 or is_word(word)):
                options.append((best[start][0] + frequencies[word] - 9, start))
        best.append(max(options))
    words, end = [], len(letters)
    while end:
        words.append(letters[best[end][1] : end])
        end = best[end][1]
    return Segmentation(best[-1][0], tuple(reversed(words)))


@cache
def _language(name: str) -> dict[str, float]:
    import wordfreq  # Slow to import.

    lowest = 2.0 if name == "en" else 3.5 if name in _OTHER_LATIN.split() else 3.0
    # A file lists the words of each frequency, in hundredths from 9 downwards.
    bins = wordfreq.read_cBpack(wordfreq.available_languages("large" if lowest < 3 else "small")[name])
    return {word: 9 - at / 100 for at, words in enumerate(bins[: int(900 - 100 * lowest)]) for word in words}


@cache
def _frequencies() -> dict[str, float]:
    found = dict(_language("en"))
    for name in MAIN_LANGUAGES[1:]:
        found |= {word: zipf - 1 for word, zipf in _language(name).items() if zipf - 1 > found.get(word, 0)}
    return found


@cache
def _sorted_words() -> list[str]:
    return [*sorted(_frequencies()), "\U0010ffff"]  # The last entry keeps every search inside the list.
