"""Compressed records must stay readable for ever."""

from hashlib import sha256

from streams.storage import compression


def test_the_dictionary_is_the_one_that_stored_records_need():
    assert sha256(compression._COMMON).hexdigest().startswith("f1830af313e36879")
