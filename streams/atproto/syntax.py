"""The protocol's identifiers: DIDs, CIDs and TIDs."""

import re

import libipld

from streams.errors import Misconfigured

DID = re.compile(r"did:[a-z]{1,32}:[\w.:%-]{0,2000}[\w.-]", re.ASCII)
TID = re.compile(r"[2-7a-j][2-7a-z]{12}")

_TID_DIGITS = "234567abcdefghijklmnopqrstuvwxyz"
_SHA256 = 0x12


def tid(seconds: float) -> str:
    """A moment as a TID, the form of a repo's `rev`. TIDs sort as text in the order of time."""
    number = round(max(seconds, 0) * 1e6) << 10
    return "".join(_TID_DIGITS[number >> shift & 31] for shift in range(60, -1, -5))


def time_of(tid: str) -> float:
    """The moment that a well-formed TID names."""
    return (sum(_TID_DIGITS.index(digit) << 5 * place for place, digit in enumerate(tid[::-1])) >> 10) / 1e6


def check_did(did: str) -> str:
    """Check a DID that the operator gave."""
    if not (DID.fullmatch(did) and did.startswith(("did:plc:", "did:web:"))):
        raise Misconfigured(f"{did!r} is not a DID such as did:plc:... or did:web:...")
    return did


def is_account(uri: str, cid: str | None = None) -> bool:
    """An account is named by its bare DID, and has no CID. A file's row with a DID for its id has one."""
    return not cid and DID.fullmatch(uri) is not None


def did_of(uri: str) -> str:
    """The account that an `at://` URI names."""
    return uri.removeprefix("at://").partition("/")[0]


def cid_text(link: object) -> str | None:
    """The text of a CID, from its form in CBOR (bytes) or JSON (text, or `{"$link": text}`)."""
    if isinstance(link, dict):
        link = link.get("$link")
    if not isinstance(link, str | bytes) or len(link) > 200:
        return None
    try:
        text = libipld.encode_cid(link)
    except ValueError:
        return None
    return text if text.isalnum() else None


def sha256_of(cid: str) -> str | None:
    """The SHA-256, in hex, of the bytes that a CID names. None if it is no CID, or of another hash."""
    try:
        multihash = libipld.decode_cid(cid)["hash"]
    except ValueError:
        return None
    digest: bytes = multihash["digest"]
    return digest.hex() if multihash["code"] == _SHA256 and len(digest) == 32 else None
