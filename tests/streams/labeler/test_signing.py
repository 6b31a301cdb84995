import base64
import json
import random
import stat

import cbor2
import pytest
from atproto_crypto.verify import verify_signature

from streams.atproto import label_codec, tokens
from streams.atproto.label_codec import SequencedLabel
from streams.errors import Misconfigured
from streams.labeler.keys import Key, add_key, load_keys
from streams.times import timestamp
from tests.labeling import LABELER, read_frame


def logged(fields, seq=1):
    sig = fields["sig"]
    sig = base64.b64decode(sig["$bytes"] + "==") if isinstance(sig, dict) else sig
    names = (fields["uri"], fields.get("cid"), fields["val"], fields.get("neg", False), fields["cts"])
    return SequencedLabel(seq, *names, revision=1, sig=sig)


def test_keys_are_private_and_never_overwritten(tmp_path):
    folder = tmp_path / "keys"
    made = [add_key(folder, LABELER).public for _ in range(2)]
    assert [key.public for key in load_keys(folder)] == made
    assert made[0] != made[1]
    assert [stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()] == [0o600, 0o600]


def test_a_damaged_key_is_named_but_not_shown(tmp_path):
    (tmp_path / "key-001.json").write_text(json.dumps({"did": LABELER, "private_key": "c0ffee"}))
    with pytest.raises(Misconfigured, match=r"key-001\.json is damaged") as raised:
        load_keys(tmp_path)
    assert "c0ffee" not in str(raised.value)


def test_the_interop_keys_give_their_did_keys(shared):
    vectors = json.loads((shared / "atproto/interop/crypto/w3c_didkey_K256.json").read_text())
    keys = [Key(LABELER, int(vector["privateKeyBytesHex"], 16)) for vector in vectors]
    assert [key.public for key in keys] == [vector["publicDidKey"] for vector in vectors]
    assert all(verify_signature(key.public, b"hello", key.sign(b"hello")) for key in keys)


def test_the_interop_signatures_hold_for_tokens_but_that_a_high_s_passes(shared):
    for vector in json.loads((shared / "atproto/interop/crypto/signature-fixtures.json").read_text()):
        message, sig = (
            base64.b64decode(vector[name] + "==") for name in ("messageBase64", "signatureBase64")
        )
        assert verify_signature(vector["publicKeyDid"], message, sig) == vector["validSignature"]
        expected = vector["validSignature"] or "high-s" in vector["tags"]
        assert tokens._signs(vector["publicKeyDid"], vector["algorithm"], message, sig) == expected


@pytest.mark.parametrize("name", ["public-signed-label", "sig-looks-like-cid"])
def test_published_labels_have_the_bytes_that_we_would_sign(shared, name):
    vector = json.loads((shared / f"atproto/labels/{name}.json").read_text())
    label, src = logged(vector["label"]), vector["label"]["src"]
    assert label_codec.signed_bytes(label, src).hex() == vector["signedBytesHex"]
    assert label_codec.as_json(label, src) == vector["label"]
    assert vector.get("sigCborHex", "") in label_codec.frame(label, src).hex()


@pytest.mark.parametrize("number", [1, 3, 4])
def test_frames_equal_ozones_byte_for_byte(shared, number):
    theirs = (shared / f"atproto/labels/live-{number}.bin").read_bytes()
    body = read_frame(theirs)[1]
    (label,) = body["labels"]
    assert label_codec.frame(logged(label, body["seq"]), label["src"]) == theirs


def test_a_signature_that_begins_like_a_cid_stays_bytes():
    sig = b"\x01\x71\x12\x20" + random.Random(1).randbytes(60)
    frame = label_codec.frame(
        SequencedLabel(1, "at://a", None, "rude", False, timestamp(0), 1, sig=sig), LABELER
    )
    assert read_frame(frame)[1]["labels"][0]["sig"] == sig
    with pytest.raises(KeyError):  # The tests' decoder would notice.
        read_frame(frame.replace(cbor2.dumps(sig), cbor2.dumps(cbor2.CBORTag(42, sig))))
