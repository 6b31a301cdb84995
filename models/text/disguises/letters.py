"""Characters that stand for Latin letters."""

import unicodedata
from functools import cache

import regex
from anyascii import anyascii

_INVISIBLE = regex.compile(r"[\p{Default_Ignorable_Code_Point}\p{Cf}\p{Cs}]")
_BLANK = regex.compile("[\N{BRAILLE PATTERN BLANK}\N{HANGUL FILLER}\N{HALFWIDTH HANGUL FILLER}]")
# A right-to-left override lasts until the next change of direction, or the end of the paragraph.
_OVERRIDDEN = regex.compile(r"\u202e([^\u202a-\u202e\u2066-\u2069\p{Bidi_Class=B}]*)")
_RIGHT_TO_LEFT = regex.compile(r"[\p{Bidi_Class=R}\p{Bidi_Class=AL}]")
# Letters in brackets, circles or squares, and small capitals. NFKC folds only some of them.
_STYLED = regex.compile("[⒜-ⓩ🄐-🄩🄰-🅉🅐-🅩🅰-🆉ᴀʙᴄᴅᴇꜰɢʜɪᴊᴋʟᴍɴᴏᴘꞯʀꜱᴛᴜᴠᴡʏᴢ]")
_REGIONAL_INDICATORS = regex.compile(r"\p{Regional_Indicator}+")
# Other scripts need their marks, and a keycap is part of an emoji.
_DECORATION = regex.compile(
    r"(?<=^|[\p{Latin}\p{Common}])(?!\N{COMBINING ENCLOSING KEYCAP})\p{Mark}+"
    r"|(?<=[\p{Cyrillic}\p{Greek}])\p{Inherited}+"
)
_UPSIDE_DOWN = str.maketrans("ɐqɔpǝɟƃɥᴉıɾʞɯudbɹʇnʌʍʎ˙¡¿\u05df", "abcdefghiijkmnpqrtuvwy.!?l")
_TURNED = frozenset("ɐɟƃɥᴉʞɯɹʇʍʎǝ")
# A word is upright if one of its letters never occurs in upside-down text.
_UPRIGHT_WORD = regex.compile(r"(?<!\S)(\S*?(?:[acefghijkmrtvwyAC-GJ-LP-RT-VY]|[^\p{Latin}\P{L}\u05df])\S*+)")
# "Fancy text" generators use these, although Unicode does not list them as confusable.
_LOOSE_LOOK_ALIKES = dict(
    zip(
        "вгғдєиклмнптцшщьяβεηκμπςτχωɑǫ¢€£¥†ᗩᗷᑕᗪᗴᖴᕼᒍᒪᗰᑎᑭᑫᖇᔕᑌᐯᗯᘔ",
        "brfaenknmhntuwwbrbenkunctxwaqcelytabcdefhjlmnpqrsuvwz",
        strict=True,
    )
)


def fold_letters(text: str) -> str:
    """Folds what is never a letter of another language: styles, decorations and invisible characters."""
    if text.isascii():
        return text
    text = _OVERRIDDEN.sub(_as_displayed, text)
    text = _fold_regional_indicators(_INVISIBLE.sub("", _BLANK.sub(" ", text)))
    text = _STYLED.sub(lambda found: anyascii(found[0]).strip("()").lower(), text)
    # Python's NFKC takes quadratic time on a pile of marks.
    text = regex.sub(r"(\p{Mark}{4})\p{Mark}+", r"\1", text)
    text = _DECORATION.sub("", unicodedata.normalize("NFKC", text))
    if len(_TURNED.intersection(text)) < 3:
        return text
    parts = _UPRIGHT_WORD.split(text)
    parts[::2] = map(_turn_upright, parts[::2])
    return "".join(parts)


def _as_displayed(overridden: regex.Match[str]) -> str:
    """Arabic and Hebrew run from right to left anyway, so an override does not reverse them."""
    text: str = overridden[1]
    return text if _RIGHT_TO_LEFT.search(text) else text[::-1]


def _turn_upright(text: str) -> str:
    words, turned = text.strip(), [letter for letter in text if letter in _TURNED]
    if len(set(turned)) < 2 or len(turned) < len(words) / 8:
        return text
    return text.replace(words, words[::-1].translate(_UPSIDE_DOWN))


def look_alikes(character: str) -> str:
    """The small Latin letters that a character outside ASCII can be taken for."""
    return _unaccented(character) + (
        _look_alikes().get(character) or _look_alikes().get(character.lower(), "")
    )


def _unaccented(character: str) -> str:
    plain = anyascii(character).lower() if regex.match(r"\p{Latin}", character) else ""
    return plain if len(plain) == 1 and plain.isalpha() else ""


@cache
def _look_alikes() -> dict[str, str]:
    from confusable_homoglyphs.confusables import confusables_data  # Unicode's list, which is slow to load.

    found = dict(_LOOSE_LOOK_ALIKES)
    for letter in "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ":
        found |= {each["c"]: letter.lower() for each in confusables_data[letter] if len(each["c"]) == 1}
    # Unicode files the capital I under the small l.
    return {character: "il" if letter == "l" else letter for character, letter in found.items()}


def _fold_regional_indicators(text: str) -> str:
    """These letters spell words if many of them form no flag."""
    runs = _REGIONAL_INDICATORS.findall(text)
    if 3 * sum(len(run) for run in runs if not _are_flags(run)) <= sum(map(len, runs)):
        return text
    return str(_REGIONAL_INDICATORS.sub(lambda found: anyascii(found[0]), text))


def _are_flags(run: str) -> bool:
    from langcodes import tag_is_valid  # Slow to import.

    regions = regex.findall("..?", anyascii(run))
    return all(len(region) == 2 and tag_is_valid(f"und-{region}") for region in regions)
