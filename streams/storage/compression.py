"""Compressing the records that are kept for every post: its case, its archived copy and its justification.

Each record is a Zstandard frame of its own, so that it can be read and erased alone. Records are too small
to compress well without a dictionary of what they have in common.
"""

import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

import msgspec
import zstandard

T = TypeVar("T")

# Stored records cannot be read without these exact bytes, so they must never change.
_COMMON = (
    b'","revision":1,"verdict":"review","cause":"unsure","stage":"lite","risk":0.5,"score":0.5,'
    b'"labels":[{"val":"The text may fall under The text falls under '
    b'"evidence":[{"kind":"text","text":"violation'
    b'{"v":1,"id":"","uri":"at://did:plc:/app.bsky.feed.post/3","cid":"bafyrei","revision":1,'
    b'"verdict":"approve","cause":null,"stage":"risk","risk":0.0,"score":0.0,"labels":[],"justification":'
    b'{"summary":"The risk filter'
    b' found nothing that needs a closer look.","rules":[],"evidence":[]},"media":[],"policy":"","models":'
    b'{"filter":"sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2+","actor":"sentence-transformers/'
    b"paraphrase-multilingual-mpnet-base-v2+, unitary/toxic-bert+Qwen/Qwen3-VL-8B-Instruct"
    b"Nothing in the post appears to break a rule.wss://jetstream.us-east.bsky.network https://www."
    b"\xa1v\x01\xa3uri\xd9Fat://did:plc:\xa3cid\xd9;bafyrei\xa3did\xd9 did:plc:\xa3rev\xad3\xa7seen_at\xcbA"
    b"\xa6origin\xa4file\xabfingerprint\xa0\xa7attempt\x00\xa4text\xa8attached\x90\xa5langs\x91\xa2en\xa4tags\x90"
    b"\xa5links\x90\xa8mentions\x90\xabself_labels\x90\xa6parent\xc0\xa4root\xc0\xa5quote\xc0\xa5media\x90"
    b"\xa5error\xc0\xa7retries\x00\xa8retry_at\xcb\0\0\0\0\0\0\0\0\xa4risk\xcb?\xa7audited\xc2\xa9embedding\xc5\x03"
    b"\xa6edited\xc2\xa8replayed\xc2\xaccard_records\x90\xa6claims\x91\x84\xa3rev\xa6source\xa5actor"
    b"\xa6source\xa6filter\xa7attempt\x00\xa5draft\x8f\xa1v\x01\xa2id\xa0\xa3uri\xa8revision\x00\xa7verdict"
    b"\xa7approve\xa5cause\xc0\xa5stage\xa4risk\xa4risk\xcb?\xa5score\xcb?\xa6labels\x90\xadjustification\x83"
    b"\xa7summary\xd97\xa5rules\x90\xa8evidence\x90\xa5media\x90\xa6policy\xac\xa6models\x81\xa6filter\xd9D"
    b"\xa8revision\x01\xa8decision\x8f\xa1v\x01\xa2id\xb8\xa7history\x91\x95\x01\xcbA\xa7approve\xa4risk\x90"
    b"\xabdeleted_rev\xad3\xadever_labelled\xc3"
)
_DICTIONARY = zstandard.ZstdCompressionDict(_COMMON, dict_type=zstandard.DICT_TYPE_RAWCONTENT)
_LEVEL = -1  # Three times as fast as the default, for records that are about 3% larger.


class CorruptRecord(Exception):
    """Stored bytes are not what was written."""


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(_LEVEL, dict_data=_DICTIONARY, write_checksum=True)
        self.decompressor = zstandard.ZstdDecompressor(dict_data=_DICTIONARY)


_zstd = _PerThread()


def compress(values: Sequence[bytes]) -> list[bytes]:
    """Compress each value. A whole batch is one call, which releases the GIL only once."""
    if not values:
        return []
    frames = _zstd.compressor.multi_compress_to_buffer(list(values))
    return [frames[index].tobytes() for index in range(len(values))]


def decompress(value: bytes) -> bytes:
    """Earlier releases stored records uncompressed, and those are returned as they are."""
    try:
        return _zstd.decompressor.decompress(value) if value.startswith(zstandard.FRAME_HEADER) else value
    except zstandard.ZstdError as error:
        raise CorruptRecord("a record cannot be decompressed") from error


def pack(records: Sequence[msgspec.Struct]) -> list[bytes]:
    return compress([msgspec.msgpack.encode(record) for record in records])


def unpacker(kind: type[T]) -> Callable[[bytes], T]:
    """A function that reads one of the values that `pack` made."""
    decode = msgspec.msgpack.Decoder(kind).decode

    def unpack(value: bytes) -> T:
        try:
            return decode(decompress(value))
        except (msgspec.DecodeError, UnicodeError) as error:
            raise CorruptRecord("a record cannot be decoded") from error

    return unpack
