"""The blob store, on a folder and on a real S3 server."""

import io
import random

import pytest

from streams.errors import Unavailable
from streams.storage.blobs import BlobStore
from tests.services import s3_server


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as variables:
        yield variables


@pytest.fixture(params=["folder", "s3"])
def blobs(request, tmp_path, monkeypatch):
    if request.param == "folder":
        return BlobStore(tmp_path)
    for name, value in request.getfixturevalue("s3").items():
        monkeypatch.setenv(name, value)
    return BlobStore(f"s3://test/{tmp_path.name}")


def test_a_file_of_several_parts_comes_back_whole(blobs):
    content, copy = random.Random(0).randbytes(12_000_000), io.BytesIO()
    blobs.put("a/file", io.BytesIO(content))
    blobs.download("a/file", copy)
    assert copy.getvalue() == content


def test_what_is_not_there_is_no_outage(blobs):
    blobs.put("a/file", b"x")
    assert [blobs.get(key) for key in ("b/file", "a/file/more")] == [None, None]
    with pytest.raises(FileNotFoundError):
        blobs.download("b/file", io.BytesIO())


def test_deleting_a_folder_spares_one_whose_name_begins_alike(blobs):
    for key in ("a/1", "a/2", "ab/1"):
        blobs.put(key, b"x")
    blobs.delete_folder("a")
    blobs.delete_folder("a")
    assert [blobs.get(key) for key in ("a/1", "a/2", "ab/1")] == [None, None, b"x"]


def test_a_refused_key_is_an_outage(s3, monkeypatch):
    for name, value in (s3 | {"AWS_SECRET_ACCESS_KEY": "wrong"}).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(Unavailable):
        BlobStore("s3://test").put("a", b"x")
