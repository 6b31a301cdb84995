"""Reads QR codes."""

import re

import zxingcpp
from PIL import Image

# A phone also opens a code that holds only a host name, with or without a path.
_LINK = re.compile(r"https?://[^\s;]+|\A(?:[\w-]{1,63}\.){1,10}[^\W\d_]{2,24}(?:[/?#]\S*)?\Z", re.IGNORECASE)


def read_codes(picture: Image.Image) -> list[str]:
    formats = zxingcpp.BarcodeFormats(zxingcpp.BarcodeFormat.QRCode)
    codes = zxingcpp.read_barcodes(picture.convert("L"), formats, text_mode=zxingcpp.TextMode.Plain)
    return [code.text.strip() for code in codes]


def links_in(code: str) -> list[str]:
    return [link if re.match("(?i)https?://", link) else f"https://{link}" for link in _LINK.findall(code)]


def words_in(code: str) -> str:
    return " ".join(_LINK.sub(" ", code).split())
