"""Encodes labels for signing, for `subscribeLabels` and for `queryLabels`.

cbor2 does the encoding, because libipld turns a signature that begins like a CID into a link.
"""

import base64
from typing import Any, NamedTuple

import cbor2

_LABELS = cbor2.dumps({"t": "#labels", "op": 1})
_ERROR = cbor2.dumps({"op": -1})


class SequencedLabel(NamedTuple):
    """A label or a negation with its sequence number in the label log."""

    seq: int
    uri: str
    cid: str | None
    val: str
    neg: bool
    cts: str
    revision: int
    key: str | None = None  # The did:key that made `sig`. Both are None when Ozone does the signing.
    sig: bytes | None = None
    exp: str | None = None


def signed_bytes(label: SequencedLabel, src: str) -> bytes:
    return cbor2.dumps(_fields(label, src, None))


def compact_signature(r: int, s: int, order: int) -> bytes:
    """The only form that the protocol accepts: 64 bytes, with the lower of the two valid values of `s`."""
    return r.to_bytes(32) + min(s, order - s).to_bytes(32)


def frame(label: SequencedLabel, src: str) -> bytes:
    return _LABELS + cbor2.dumps({"seq": label.seq, "labels": [_fields(label, src, label.sig)]})


def error_frame(error: str, message: str) -> bytes:
    return _ERROR + cbor2.dumps({"error": error, "message": message})


def as_json(label: SequencedLabel, src: str) -> dict[str, Any]:
    return _fields(label, src, {"$bytes": base64.b64encode(label.sig or b"").decode().rstrip("=")})


def _fields(label: SequencedLabel, src: str, sig: object) -> dict[str, Any]:
    """Keys are in DAG-CBOR's order, as in every map of this file. Absent and false fields are left out."""
    fields = {
        "cid": label.cid,
        "cts": label.cts,
        "exp": label.exp,
        "neg": label.neg,
        "sig": sig,
        "src": src,
        "uri": label.uri,
        "val": label.val,
        "ver": 1,
    }
    return {name: value for name, value in fields.items() if value}
