import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from structlog.testing import capture_logs

from streams.atproto.records import (
    MAX_CHARACTERS,
    MAX_MEDIA,
    MAX_VALUES,
    read_card_record,
    read_post,
    read_profile,
)
from streams.events import Media
from streams.topics import admit
from tests.servers import blob_ref, post_record
from tests.support import make_post

PICTURE, FILM, WORDS = blob_ref(b"1"), blob_ref(b"2", "video/mp4"), blob_ref(b"3", "text/vtt")


def cid(ref):
    return ref["ref"]["$link"]


def read(text="", **fields):
    post = read_post(make_post(), post_record(text, **fields))
    admit(post)
    return post


def test_a_profile_gives_its_words_link_and_pictures_whatever_their_shape():
    words = {
        "displayName": "Ann",
        "description": ["odd", {"a": "shape"}],
        "pronouns": "she",
        "website": "https://a.test",
    }
    profile = read_profile(make_post(), words | {"banner": FILM, "avatar": PICTURE, "unknown": WORDS})
    assert (profile.words(), profile.links, profile.error) == (
        "Ann\nodd\nshape\nshe",
        ("https://a.test",),
        None,
    )
    assert [media.cid for media in profile.media] == [cid(PICTURE), cid(FILM), cid(WORDS)]
    assert read_profile(make_post(), {"avatar": "no blob"}).error and read_profile(make_post(), []).error


def test_facets_give_the_real_targets():
    features = [{"uri": "https://real.test"}, {"did": "did:plc:b"}, {"tag": "one"}]
    post = read(
        "shown.test",
        facets=[{"features": features}],
        tags=["one", "two"],
        langs=["en"],
        labels={"$type": "com.atproto.label.defs#selfLabels", "values": [{"val": "nudity"}]},
        reply={"parent": {"uri": "at://p"}, "root": {"uri": "at://r"}},
    )
    assert (post.links, post.mentions, post.tags) == (("https://real.test",), ("did:plc:b",), ("one", "two"))
    assert (post.langs, post.self_labels, post.parent, post.root) == (
        ("en",),
        ("nudity",),
        "at://p",
        "at://r",
    )


@pytest.mark.parametrize(
    ("shown", "url", "kept"),
    [
        ("bank.test/lo...", "https://www.bank.test/login", False),
        ("bank.test", "https://bank.test/", False),
        ("bank.test", "https://bank.test.evil.test/", True),
        ("bank.test/login", "https://evil.test", True),
        ("ここ", "https://a.test", True),
    ],
)
def test_link_text_is_kept_unless_it_shows_its_own_url(shown, url, kept):
    index = {"byteStart": 5, "byteEnd": 5 + len(shown.encode())}
    post = read(f"🔒 {shown} now", facets=[{"index": index, "features": [{"uri": url}]}])
    assert [(each.text, each.url) for each in post.link_texts] == [(shown, url)] * kept


def test_a_quote_with_a_link_card():
    card = {"uri": "https://a.test", "title": "Title", "description": "More", "thumb": PICTURE}
    media = {"$type": "app.bsky.embed.external", "external": card}
    post = read(
        embed={
            "$type": "app.bsky.embed.recordWithMedia",
            "record": {"record": {"uri": "at://q"}},
            "media": media,
        }
    )
    assert (post.quote, post.attached, post.links) == ("at://q", ("Title", "More"), ("https://a.test",))
    assert post.media == (Media(kind="image", cid=cid(PICTURE)),)


def test_self_labels_that_the_appview_ignores_are_ignored():
    assert read(labels={"values": [{"val": "porn"}]}).self_labels == ()


def card(*collections):
    refs = [{"uri": f"at://did:plc:b/{name}/{n}", "cid": cid(WORDS)} for n, name in enumerate(collections)]
    return {"$type": "app.bsky.embed.external", "external": {"title": "Kind", "associatedRefs": refs}}


def test_a_card_is_unread_until_the_records_that_it_shows_are_read():
    post = read(embed=card("site.standard.document", "com.example.other", "site.standard.publication"))
    assert (admit(post).topic, len(post.errors())) == ("media", 2)
    document, publication = post.card_records
    post = read_card_record(
        post, document, {"title": "Cruel", "coverImage": PICTURE, "textContent": "unseen"}
    )
    assert len(post.errors()) == 1
    post = read_card_record(post, publication, {"name": "Blog", "description": "Of mine", "icon": PICTURE})
    assert (post.attached, post.errors()) == (("Kind", "Cruel", "Blog", "Of mine"), [])
    assert post.media == (Media(kind="image", cid=cid(PICTURE), did="did:plc:b"),)


def test_a_card_without_such_records_does_not_wait_behind_media():
    assert admit(read(embed=card("com.example.other"))).topic == "posts"


def test_subtitles_belong_to_their_video():
    post = read(
        embed={"$type": "app.bsky.embed.video", "video": FILM, "alt": "a", "captions": [{"file": WORDS}]}
    )
    assert post.media == (Media(kind="video", cid=cid(FILM), alt="a", subtitles=(cid(WORDS),)),)


def test_trap_7_an_unknown_embed_is_still_moderated_and_counted():
    with capture_logs() as logs:
        post = read("hi", embed={"$type": "com.example.new", "ask": "tea?", "deep": [{"clip": FILM}, "yes"]})
    assert (post.text, post.attached, post.error) == ("hi", ("tea?", "yes"), None)
    assert post.media == (Media(kind="video", cid=cid(FILM)),)
    assert [(entry["event"], entry["type"]) for entry in logs] == [("unknown_embed", "com.example.new")]


def test_trap_7_a_gallery_with_an_outdated_type_and_an_unknown_item():
    items = [
        {"image": PICTURE, "alt": "one", "aspectRatio": {"$type": "app.bsky.embed.images#aspectRatio"}},
        {"$type": "app.bsky.embed.gallery#clip", "clip": FILM, "alt": "two"},
    ]
    post = read(embed={"$type": "app.bsky.embed.gallery", "items": items})
    assert [(media.kind, media.alt) for media in post.media] == [("image", "one"), ("video", "")]
    assert (post.attached, post.error) == (("two",), None)


def test_an_image_cannot_hide_behind_its_declared_type():
    assert read(images=[WORDS]).media == (Media(kind="image", cid=cid(WORDS)),)


def test_the_legacy_blob_reference(shared):
    record = json.loads((shared / "atproto/records/repo_slice_record.json").read_text())["value"]
    post = read_post(make_post(), record)
    assert [media.cid for media in post.media] == [record["embed"]["images"][0]["image"]["cid"]]
    assert post.error is None


def test_off_schema_text_is_read_but_never_clean():
    post = read({"nested": ["some", "words"]})
    assert post.text == "some\nwords" and post.error


@pytest.mark.parametrize(
    "fields",
    [
        {"images": [blob_ref(bytes([number])) for number in range(MAX_MEDIA + 1)]},
        {"images": [{"$type": "blob", "ref": {"$link": "nonsense"}}]},
        {"video": "nonsense"},
        {"embed": card(*["site.standard.document"] * 9)},
        {"embed": [*[[]] * MAX_VALUES, PICTURE]},
        {"text": "\0" * 5_000_000},
        {"tags": [str(number) for number in range(MAX_CHARACTERS)]},
    ],
)
def test_what_is_left_unread_is_an_error(fields):
    post = read(**fields)
    assert post.error and len(post.media) <= MAX_MEDIA and len(post.text) <= MAX_CHARACTERS


def test_a_full_gallery_is_within_the_limit():
    post = read(images=[blob_ref(bytes([number])) for number in range(20)])
    assert (len(post.media), post.error) == (20, None)


KEYS = (
    "$type images items image alt video captions file external title thumb uri record media ref features tag"
)
TYPES = [
    f"app.bsky.embed.{name}"
    for name in ("images", "gallery", "video", "external", "record", "recordWithMedia")
]
ANYTHING = st.recursive(
    st.sampled_from([None, 1, 1.5, True, b"x", "a", "\0\ud800", PICTURE]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=5)
    ),
    max_leaves=12,
)


@given(st.sampled_from(TYPES), st.dictionaries(st.sampled_from(KEYS.split()[1:]), ANYTHING), ANYTHING)
def test_any_record_encodes_and_none_of_its_blobs_is_missed(kind, embed, junk):
    fields = dict.fromkeys(("facets", "langs", "tags", "labels", "reply", "entities"), junk)
    post = read(junk, embed={"$type": kind, **embed}, **fields)
    found = {name for media in post.media for name in (media.cid, *media.subtitles)}
    assert cid(PICTURE) in found or post.error or cid(PICTURE) not in repr([embed, junk])
    assert "\\x00" not in repr(post)
