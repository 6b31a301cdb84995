"""The labeler's signing keys: numbered files in one folder, of which none is ever overwritten."""

import os
import tempfile
from pathlib import Path
from typing import Annotated

import msgspec
from atproto_crypto.consts import SECP256K1_CURVE_ORDER
from atproto_crypto.did import format_did_key
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from streams.atproto.label_codec import compact_signature
from streams.errors import Misconfigured


class _File(msgspec.Struct):
    did: str
    private_key: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{64}$")]


class Key:
    def __init__(self, did: str, secret: int) -> None:
        self.did = did
        self._private = ec.derive_private_key(secret, ec.SECP256K1())
        point = self._private.public_key().public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)
        self.public: str = format_did_key("ES256K", point)

    def sign(self, message: bytes) -> bytes:
        r, s = decode_dss_signature(self._private.sign(message, ec.ECDSA(SHA256())))
        return compact_signature(r, s, SECP256K1_CURVE_ORDER)


def load_keys(folder: Path) -> list[Key]:
    """Oldest first."""
    keys = []
    for path in sorted(folder.glob("key-*.json")):
        try:
            file = msgspec.json.decode(path.read_bytes(), type=_File)
            keys.append(Key(file.did, int(file.private_key, 16)))
        except OSError as error:
            raise Misconfigured(f"key {path}: {error.strerror}") from None
        except ValueError:
            raise Misconfigured(f"key {path} is damaged; restore it from a backup") from None
    return keys


def add_key(folder: Path, did: str) -> Key:
    secret = ec.generate_private_key(ec.SECP256K1()).private_numbers().private_value
    number = 1 + max((int(path.stem[4:]) for path in folder.glob("key-[0-9][0-9][0-9].json")), default=0)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder) as file:  # Made with mode 600.
            file.write(msgspec.json.encode(_File(did, f"{secret:064x}")))
            file.flush()
            os.fsync(file.fileno())
            os.link(file.name, folder / f"key-{number:03}.json")  # Atomic, and fails if the file exists.
    except OSError as error:
        raise Misconfigured(f"key folder {folder}: {error.strerror}") from None
    return Key(did, secret)
