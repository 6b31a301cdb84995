"""Learning from a labeler and from authors, with stand-ins for the labeler and the PLC directory."""

import base64
import json
import time

import libipld
import numpy as np
import pytest
from aiohttp import web

from models.judges.precedents import Precedent
from streams.atproto.client import NetworkClient
from streams.errors import Misconfigured, Unavailable
from streams.events import Delete
from streams.labeler.keys import Key
from streams.sources.labels import FutureCursor, read_frame
from streams.storage.cursors import load_cursor, save_cursor
from streams.times import timestamp
from tests.labeling import LABELER, enter, flag, network_post
from tests.processes import Skysieve
from tests.servers import Pds, Relay, encode, error_frame
from tests.support import make_resources
from workers.registry.precedents import store_precedents, stored_precedents
from workers.runtime.shutdown import Stop
from workers.services.follower import follow, imported
from workers.services.follower.imported import ImportedPrecedents

KEY, FORGER = Key(LABELER, 7), Key(LABELER, 8)
EMBEDDING = np.float16([1, 0]).tobytes()


class Directory(Pds):
    key = KEY

    def document(self, did):
        service = {"id": "#atproto_labeler", "type": "AtprotoLabeler", "serviceEndpoint": self.endpoint}
        method = {"id": f"{did}#atproto_label", "type": "Multikey", "controller": did}
        method["publicKeyMultibase"] = self.key.public.removeprefix("did:key:")
        labeler = {"service": [service], "verificationMethod": [method]} if did == LABELER else {}
        return web.json_response({"id": did, **labeler})


class Site:
    def __init__(self, state, directory, stream, client):
        self.directory, self.stream, self.client = directory, stream, client
        directory.endpoint = f"http://127.0.0.1:{stream.port}"
        self.settings = {"state": state, "plc_url": directory.url, "allow_loopback": True}
        self.resources = make_resources(**self.settings)

    def archive(self, *names, **fields):
        posts = [network_post(name, embedding=EMBEDDING, **fields) for name in names]
        flag(self.resources.database, posts)
        return posts

    def frame(self, seq, name, val, key=KEY, **fields):
        label = {"ver": 1, "src": LABELER, "uri": network_post(name).uri, "val": val}
        label |= {"cts": timestamp(time.time() + seq / 100), **fields}
        label["sig"] = key.sign(libipld.encode_dag_cbor(label))
        return encode({"t": "#labels", "op": 1}) + encode({"seq": seq, "labels": [label]})

    async def hear(self, *frames, labeler=None, renamed=()):
        """One connection, which gives these frames and hangs up."""
        self.stream.scripts.append(frames)
        if not labeler:
            held = self.imported(LABELER, renamed)
            labeler = follow.Follower(self.resources.database, self.client, LABELER, held)
            await labeler.look_up()
        try:
            await labeler.listen(Stop(), 0)
        except FutureCursor:
            raise
        except Unavailable:
            pass
        return labeler

    def imported(self, source, renamed=()):
        resources = self.resources
        return ImportedPrecedents(resources.database, lambda: resources.policy.labels, source, dict(renamed))

    def learned(self):
        return sorted((each.text, *each.labels) for each in stored_precedents(self.resources.kv).values())


@pytest.fixture
async def site(tmp_path):
    with Directory() as directory, Relay() as stream:
        async with NetworkClient(directory.url, allow_loopback=True) as client:
            yield Site(tmp_path, directory, stream, client)


async def test_only_a_signed_live_label_of_ours_on_the_archived_version_is_learned(site):
    site.archive(*"abcdefg")
    await site.hear(
        site.frame(1, "a", "rude", cid=network_post("a").cid),
        site.frame(2, "b", "rude", FORGER),
        site.frame(3, "c", "misleading"),
        site.frame(4, "d", "rude", cid=network_post("other").cid),
        site.frame(5, "e", "rude", exp=timestamp(time.time() - 1)),
        site.frame(6, "f", "rude", src="did:plc:another"),
        b"\xff not CBOR",
        site.frame(7, "a", "threat", cts="yesterday"),
        site.frame(8, "g", "gore", neg=False),
        renamed={"gore": "graphic-media"},
    )
    assert site.learned() == [("post a", "rude"), ("post g", "graphic-media")]


async def test_a_negation_counts_after_a_restart_unless_forged_and_spares_our_own_precedent(site):
    own, _ = site.archive("a", "b")
    store_precedents(site.resources.kv, [Precedent.of(own, ["threat"])])
    await site.hear(site.frame(1, "a", "rude"), site.frame(2, "b", "rude"))
    assert len(site.learned()) == 3
    await site.hear(site.frame(3, "a", "rude", neg=True), site.frame(4, "b", "rude", FORGER, neg=True))
    assert site.learned() == [("post a", "threat"), ("post b", "rude")]
    assert site.stream.cursors == [0, 2]


async def test_a_label_that_comes_before_its_post_is_asked_for_again(site):
    site.archive("b")
    frames = site.frame(5, "a", "rude"), site.frame(6, "b", "rude")
    await site.hear(site.frame(4, "never", "rude", cts=timestamp(0)), *frames)
    site.archive("a")
    await site.hear(*frames)
    assert site.stream.cursors == [0, 4]
    assert site.learned() == [("post a", "rude"), ("post b", "rude")]


async def test_a_new_key_is_looked_up(site, monkeypatch):
    site.archive("a")
    labeler = await site.hear()
    site.directory.key = FORGER
    monkeypatch.setattr(follow, "KEY_FRESH_S", 0)
    await site.hear(site.frame(1, "a", "rude", FORGER), labeler=labeler)
    assert site.learned() == [("post a", "rude")]


async def test_a_labeler_that_counts_anew_is_read_from_its_start(site):
    save_cursor(site.resources.database, f"labels {LABELER}", 99)
    with pytest.raises(FutureCursor):
        await site.hear(error_frame("FutureCursor"))
    assert load_cursor(site.resources.database, f"labels {LABELER}") == 0


async def test_an_account_that_is_no_labeler_is_named(site):
    with pytest.raises(Misconfigured, match="is no labeler"):
        await follow.Follower(site.resources.database, site.client, "did:plc:" + "c" * 24, None).look_up()


def test_the_oldest_gives_way_in_every_replica_and_a_delete_erases(site, monkeypatch):
    monkeypatch.setattr(imported, "MAX_PER_VALUE", 2)
    library = site.resources.registry.precedents()
    posts = site.archive(*"abcd")
    for post in posts[:3]:
        held = site.imported(LABELER)
        held.add(post, "rude")
        held.save()
        site.resources.snapshot()
    (near,) = library.nearest(posts[3:], 9, ["rude"])
    assert sorted(match.precedent.text for match in near) == ["post b", "post c"]

    held.add(posts[3], "rude")
    enter(site.resources.database, *(Delete(uri=p.uri, did=p.did, rev="4") for p in posts[2:]))
    held.save()
    assert site.learned() == []


def test_self_labels_are_learned_and_an_edit_takes_them_back(site):
    site.archive("a", "b", self_labels=("porn", "!no-unauthenticated"))
    site.archive("c")
    with Skysieve("precedents", "follow", "authors", **site.settings) as follower:
        follower.until(site.learned)
        assert follower.interrupt().stdout == "2 precedents are from authors.\n"
    site.archive("a", rev="4", cid="edited")
    follow._learn_self_labels(site.resources.database, site.imported("authors"), 0, Stop())
    assert site.learned() == [("post b", "porn")]


def test_the_command_follows_through_a_broken_connection(site):
    site.archive("a")
    site.stream.scripts.append(503)
    site.stream.log.append((1, site.frame(1, "a", "rude")))
    with Skysieve("precedents", "follow", LABELER, "--history", **site.settings) as follower:
        follower.until(site.learned)
        follower.interrupt()
    assert site.stream.requests[0].path == "/xrpc/com.atproto.label.subscribeLabels"
    Skysieve("precedents", "remove", LABELER, **site.settings).finish()
    assert site.learned() == []


async def test_ozones_own_frames_and_a_public_label_verify(shared, site):
    documents = json.loads((shared / "atproto/frames/did-docs.json").read_text())
    heard = [read_frame((shared / f"atproto/labels/live-{n}.bin").read_bytes())[0] for n in (1, 2, 3, 4)]
    site.directory.document = lambda did: web.json_response(documents[did])
    label_key = (await site.client.identity(heard[0].src)).label_key
    assert [(each.signed_by(label_key), each.neg) for each in heard] == [(True, False)] * 3 + [(True, True)]
    assert not heard[1].signed_by(KEY.public)

    public = json.loads((shared / "atproto/labels/public-signed-label.json").read_text())
    label = public["label"] | {"sig": base64.b64decode(public["label"]["sig"]["$bytes"] + "==")}
    (read,) = read_frame(encode({"t": "#labels", "op": 1}) + encode({"seq": 1, "labels": [label]}))
    assert read.signed_by(public["didKey"])
