import pytest

from streams.atproto.record_types import POSTS, is_network_record, parse_uri
from tests.servers import AUTHOR, record_cid
from tests.support import ROOT


def test_a_post_has_a_web_address():
    assert parse_uri(f"at://{AUTHOR}/{POSTS}/3k").web_url == f"https://bsky.app/profile/{AUTHOR}/post/3k"


@pytest.mark.parametrize(
    "uri",
    [
        "row-7",
        AUTHOR,
        f"at://{AUTHOR}/app.bsky.graph.list/1",
        f"at://a.test/{POSTS}/1",
        f"at://{AUTHOR}/{POSTS}/a/b",
    ],
)
def test_only_a_well_formed_uri_of_a_known_type_is_a_network_record(uri):
    assert not is_network_record(uri, record_cid(b""))


def test_only_the_table_names_the_collection_of_posts():
    sources = (
        path for package in ("streams", "models", "workers") for path in (ROOT / package).rglob("*.py")
    )
    assert [path.name for path in sources if f'"{POSTS}' in path.read_text()] == ["record_types.py"]
