"""Characters that stand for Latin letters."""

import unicodedata
from functools import cache

import regex
from anyascii import anyascii

_INVISIBLE = regex.compile(r"[\p{Default_Ignorable_Code_Point}\p{Cf}\p{Cs}]")
_BLANK = regex.compile("[\N{BRAILLE PATTERN BLANK}\N{HANGUL FILLER}\N{HALFWIDTH HANGUL FILLER}]")
_OVERRIDDEN = regex.compile("\N{RIGHT-TO-LEFT OVERRIDE}([^\N{POP DIRECTIONAL FORMATTING}\n]*)")
# Letters in brackets, circles or squares, and small capitals. NFKC folds only some of them.
_STYLED = regex.compile("[⒜-ⓩ🄐-🄩🄰-🅉🅐-🅩🅰-🆉ᴀʙᴄᴅᴇꜰɢʜɪᴊᴋʟᴍɴᴏᴘꞯʀꜱᴛᴜᴠᴡʏᴢ]")
_REGIONAL_INDICATORS = regex.compile(r"\p{Regional_Indicator}+")
# Other scripts need their marks, and a keycap is part of an emoji.
_DECORATION = regex.compile(
    r"(?<=^|[\p{Latin}\p{Common}])(?!\N{COMBINING ENCLOSING KEYCAP})\p{Mark}+"
    r"|(?<=[\p{Cyrillic}\p{Greek}])\p{Inherited}+"
)
_UPSIDE_DOWN = str.maketrans("ɐqɔpǝɟƃɥᴉıɾʞɯudbɹʇnʌʍʎ˙¡¿", "abcdefghiijkmnpqrtuvwy.!?")
_TURNED = frozenset("ɐɟƃɥᴉʞɯɹʇʍʎǝ")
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
    text = _OVERRIDDEN.sub(lambda found: found[1][::-1], text)
    text = _fold_regional_indicators(_INVISIBLE.sub("", _BLANK.sub(" ", text)))
    text = _STYLED.sub(lambda found: anyascii(found[0]).strip("()").lower(), text)
    # Python's NFKC takes quadratic time on a pile of marks.
    text = regex.sub(r"(\p{Mark}{4})\p{Mark}+", r"\1", text)
    text = _DECORATION.sub("", unicodedata.normalize("NFKC", text))
    turned = [letter for letter in text if letter in _TURNED]
    if len(set(turned)) >= 3 and len(turned) >= len(text) / 8:
        return text[::-1].translate(_UPSIDE_DOWN)
    return text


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
