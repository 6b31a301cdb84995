"""`skysieve labeler`, as processes, with a stand-in for the PLC directory and the PDS."""

import asyncio
import base64
import json
import random
import socket
import threading
import time
import uuid
from contextlib import contextmanager, suppress

import pytest
from aiohttp import web
from websockets.exceptions import WebSocketException

from streams.atproto.label_codec import SequencedLabel
from streams.events import Media
from streams.labeler.keys import Key
from streams.labeler.log import LabelLog
from streams.labeler.reports import PER_REPORTER_PER_HOUR, due_reports, open_appeals
from streams.times import timestamp
from streams.topics import POSTS, VERDICTS
from tests.labeling import (
    HTTP,
    LABELER,
    flag,
    network_post,
    query,
    read_frame,
    receive,
    send,
    subscribe,
    verifies,
)
from tests.processes import Skysieve
from tests.servers import AUTHOR, Pds, post_record
from tests.services import free_port, wait_until
from tests.support import make_resources, read_events
from workers.services.labeler import account
from workers.services.labeler.declaration import merged, with_text_values
from workers.services.labeler.doctor import status

STRANGER = "did:plc:cccccccccccccccccccccccc"
CREATE_REPORT = "com.atproto.moderation.createReport"
FAST = {"labels_per_second": 10**6, "labels_per_hour": 10**6, "labels_per_day": 10**6}


class Network(Pds):
    def __init__(self):
        super().__init__()
        self.keys = {AUTHOR: Key(AUTHOR, 11), STRANGER: Key(STRANGER, 12)}

    def document(self, did):
        document = json.loads(super().document(did).body)
        if key := self.keys.get(did):
            method = {"id": f"{did}#atproto", "type": "Multikey", "controller": did}
            document["verificationMethod"] = [method | {"publicKeyMultibase": key.public[8:]}]
        return web.json_response(document)


class Site:
    def __init__(self, network, **settings):
        self.network, self.port = network, free_port()
        self.settings = {"plc_url": network.url, "allow_loopback": True, **settings}
        self.resources, self.url = make_resources(**self.settings), f"http://127.0.0.1:{self.port}"
        self.key = account.init(self.resources.settings, LABELER)

    def command(self, *arguments, **settings):
        return Skysieve("labeler", *arguments, **self.settings | settings)

    @contextmanager
    def serving(self, *options, **settings):
        with self.command("serve", "--port", self.port, *options, **settings) as server:
            server.until(lambda: "serving labels" in server.stderr)
            yield server

    def flag(self, names, *labels):
        send(self.resources, flag(self.resources.database, map(network_post, names), *labels))

    def token(self, did, key=None, header=(), **claims):
        def encoded(part):
            return base64.urlsafe_b64encode(part).rstrip(b"=")

        usual = {"iss": did, "aud": LABELER, "lxm": CREATE_REPORT, "exp": int(time.time()) + 600}
        claims = {
            name: v for name, v in (usual | {"jti": uuid.uuid4().hex} | claims).items() if v is not None
        }
        parts = {"typ": "JWT", "alg": "ES256K", **dict(header)}, claims
        signed = b".".join(encoded(json.dumps(part).encode()) for part in parts)
        return (signed + b"." + encoded((key or self.network.keys[did]).sign(signed))).decode()

    def report(self, token, post, kind="Rude", **body):
        subject = {"$type": "com.atproto.repo.strongRef", "uri": post.uri, "cid": post.cid}
        body = {"reasonType": f"com.atproto.moderation.defs#reason{kind}", "subject": subject} | body
        headers = {"Authorization": f"Bearer {token}"}
        return HTTP.post(f"{self.url}/xrpc/{CREATE_REPORT}", json=body, headers=headers)

    def on_bus(self, call):
        async def reading():
            async with self.resources.open_bus() as bus:
                return await call(bus)

        return asyncio.run(reading())


@pytest.fixture
def network():
    with Network() as running:
        yield running


@pytest.fixture
def site(network, tmp_path):
    return Site(network, state=tmp_path)


def test_init_prints_the_same_key_again_and_replaces_none(site, tmp_path):
    assert site.command("init", "--did", LABELER).finish().stdout == site.key.public + "\n"
    assert "never overwritten" in site.command("init", "--did", STRANGER).finish(2).stderr
    assert "labeler init" in site.command("serve", state=tmp_path / "fresh").finish(2).stderr


def test_a_shadow_serves_nothing_and_publishing_starts_from_its_moment(network, on_each_bus):
    site = Site(network, **on_each_bus)
    with site.serving() as shadow:
        site.flag(["trial"], "rude")
        shadow.until(lambda: f"would label rude {network_post('trial').uri}" in shadow.stdout)
        assert query(site.url, "*") == {"labels": []}
        shadow.interrupt()
    with site.serving("--publish") as server, subscribe(site.url, 0) as stream:
        site.flag(["real"], "threat")
        ((seq, label),) = receive(stream, 1)
        assert (label["uri"], label["src"]) == (network_post("real").uri, LABELER)
        (found,) = query(site.url, f"at://{AUTHOR}/*", sources=LABELER)["labels"]
        assert verifies(label, site.key.public)
        assert verifies(found, site.key.public)
        assert query(site.url, "*", sources=STRANGER) == {"labels": []}
        wrong = [query(site.url), query(site.url, "a*b"), query(site.url, "*", limit=251)]
        assert {each["error"] for each in [*wrong, query(site.url, "*", cursor="x")]} == {"InvalidRequest"}
        with subscribe(site.url, seq + 1) as ahead:
            header, body = read_frame(ahead.recv(60))
            assert (header, body["error"]) == ({"op": -1}, "FutureCursor")

        with subscribe(site.url) as live:
            retract = site.command("retract", "--policy-version", "test", "--json").finish()
            assert json.loads(retract.stdout) == {"public": 1, "unsent": 1, "dry_run": False}
            assert receive(live, 1)[0][1]["neg"]
        server.interrupt()


def test_doctor_says_what_keeps_a_label_back(site):
    declaration = merged(None, with_text_values(site.resources.policy.labels))
    declaration["policies"]["labelValues"].remove("rude")
    site.network.records[f"at://{LABELER}/app.bsky.labeler.service/self"] = declaration
    with site.serving("--publish"), subscribe(site.url, 0, user_agent_header="AppView") as stream:
        site.flag(["a"], "rude", "threat")
        assert receive(stream, 1)[0][1]["val"] == "threat"
        wait_until(lambda: status(site.resources.database).subscribers)
        shown = site.command("doctor").finish(1).stdout
    assert (
        "FAIL declaration    it lacks rude\n                    Fix: run `skysieve labeler declare`" in shown
    )
    assert "no #atproto_label" in shown
    assert "AppView at" in shown
    assert [(lane.what, lane.labels) for lane in status(site.resources.database).backlog] == [("rude", 1)]


@pytest.mark.slow
def test_twenty_thousand_labels_verify_from_their_frames_while_one_subscriber_reads_nothing(site):
    count, database, cid = 20_000, site.resources.database, network_post(0).cid
    labels = [
        SequencedLabel(0, network_post(n).uri, cid, "rude", n % 9 == 0, timestamp(n), 1)
        for n in range(count - 1)
    ]
    with database.write() as connection:
        LabelLog(database, site.key).append(connection, labels, 0)
    with site.serving("--publish") as server, socket.socket() as narrow:
        narrow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        narrow.connect(("127.0.0.1", site.port))
        with (
            subscribe(site.url, 0, sock=narrow, max_queue=1, close_timeout=0),
            subscribe(site.url, 0) as stream,
        ):
            received = receive(stream, count - 1)
            site.flag(["last"], "threat")
            received += receive(stream, 1)
            server.until(
                lambda: (
                    received[-1][0] in [each.cursor for each in status(site.resources.database).subscribers]
                )
            )
            assert min(each.cursor for each in status(site.resources.database).subscribers) < received[-1][0]
            server.interrupt()
    assert [label["uri"] for _, label in received] == [
        *(each.uri for each in labels),
        network_post("last").uri,
    ]
    assert all(verifies(label, site.key.public) for _, label in received)


@pytest.mark.slow
def test_kills_at_random_moments_lose_no_label_and_number_none_twice(site):
    rng, received, done = random.Random(2), [], threading.Event()

    def follow():
        while not done.wait(0.05):
            cursor = received[-1][0] if received else 0
            with suppress(OSError, WebSocketException), subscribe(site.url, cursor) as stream:
                while True:
                    received.extend(receive(stream, 1))

    (follower := threading.Thread(target=follow)).start()
    try:
        for turn in range(5):
            with site.serving("--publish", labels_per_second=15) as server:
                for part in range(4):
                    site.flag([f"{turn}-{part}-{n}" for n in range(10)], "threat")
                    if part == 1:
                        server.until(lambda enough=10 * turn: len(received) >= enough)
                    time.sleep(rng.uniform(0, 0.4))
        with site.serving("--publish", **FAST) as server, subscribe(site.url, 0) as replay:
            everything = receive(replay, 200)
            server.until(lambda: len(received) >= 200 and not status(site.resources.database).backlog)
    finally:
        done.set()
        follower.join()
    assert received == everything == sorted(everything, key=lambda each: each[0])
    assert len({seq for seq, _ in received}) == len({label["uri"] for _, label in received}) == 200


def test_a_report_needs_a_sound_token_a_sound_body_and_some_restraint(site):
    post, now = network_post("a"), int(time.time())
    with site.serving():
        refused = {
            "BadJwt": [
                "junk",
                site.token(AUTHOR, header={"alg": "none"}),
                site.token(AUTHOR, header={"typ": "at+jwt"}),
                site.token(AUTHOR, exp=None),
                site.token(AUTHOR, jti=None),
                site.token(AUTHOR, exp=now + 86_400),
                site.token(AUTHOR, iat=now + 500),
            ],
            "JwtExpired": [site.token(AUTHOR, exp=now - 1)],
            "BadJwtAudience": [site.token(AUTHOR, aud=STRANGER), site.token(AUTHOR, aud=f"{LABELER}#other")],
            "BadJwtLexiconMethod": [site.token(AUTHOR, lxm=None), site.token(AUTHOR, lxm="a.b.c")],
            "BadJwtSignature": [site.token(AUTHOR, site.key), site.token(AUTHOR, header={"alg": "ES256"})],
            "BadJwtIss": [site.token("did:key:z6Mk", site.key)],
        }
        for error, tokens in refused.items():
            assert {site.report(token, post).json().get("error") for token in tokens} == {error}

        assert site.report(site.token(STRANGER), post, "Appeal").status_code == 403
        assert site.report(site.token(AUTHOR), post, reason="é" * 10_001).status_code == 400
        assert site.report(site.token(AUTHOR), post, reason="x" * 200_000).status_code == 413
        assert site.report(site.token(AUTHOR), post, subject={}).status_code == 400
        assert site.report(site.token(AUTHOR), network_post("a", cid="\0")).status_code == 400

        site.network.keys[AUTHOR] = Key(AUTHOR, 13)
        token = site.token(AUTHOR, aud=f"{LABELER}#atproto_labeler")
        filed = site.report(token, post).json()
        assert (filed["reportedBy"], filed["subject"]["uri"], filed["id"]) == (AUTHOR, post.uri, 1)
        statuses = [site.report(site.token(AUTHOR), post).status_code for _ in range(PER_REPORTER_PER_HOUR)]
        assert statuses == [200] * (PER_REPORTER_PER_HOUR - 1) + [429]
        assert site.report(site.token(AUTHOR), post, "Appeal").status_code == 200
        for did, kind, code in ((AUTHOR, "Spam", 200), (AUTHOR, "Appeal", 403), ("nobody", "Spam", 400)):
            subject = {"$type": "com.atproto.admin.defs#repoRef", "did": did}
            assert site.report(site.token(STRANGER), post, kind, subject=subject).status_code == code
    with site.serving():
        assert site.report(token, post).json()["message"] == "the token has been used"


def test_reports_are_judged_again_and_appeals_reach_a_person_across_a_kill(site):
    kept, unseen, appealed = map(network_post, ("kept", "unseen", "appealed"))
    pictured = network_post("pictured", media=(Media(kind="image", cid="x"),))
    flag(site.resources.database, [kept])
    flag(site.resources.database, [appealed, pictured], "threat")
    site.network.records[unseen.uri] = post_record("never sampled")
    site.network.gone[AUTHOR] = "InternalServerError"
    with site.serving():
        for post in (pictured, kept, kept, unseen):
            assert site.report(site.token(STRANGER), post).status_code == 200
        assert (
            site.report(site.token(AUTHOR), appealed, "Appeal", reason="A quote\0\x1b[2J").status_code == 200
        )
        wait_until(
            lambda: [each.uri for each in due_reports(site.resources.database, 2**40, 9)] == [unseen.uri]
        )
    site.network.gone.clear()
    with site.serving():
        judged = site.on_bus(lambda bus: read_events(bus, POSTS, 2))
    assert [(post.text, post.attempt) for post in judged] == [(kept.text, 1), ("never sampled", 1)]
    assert site.on_bus(lambda bus: bus.lag())["decode"] == 0

    assert f"{appealed.uri}\n  A quote\ufffd [2J\n1 open" in site.command("appeals").finish().stdout
    site.command("rule", appealed.uri, "safe").finish()
    *reported, claim = site.on_bus(lambda bus: read_events(bus, VERDICTS, 3))
    assert {(each.post.uri, each.reporters) for each in reported} == {(kept.uri, 1), (unseen.uri, 1)}
    assert (claim.source, claim.ruling.verdict, claim.post.uri) == ("human", "approve", appealed.uri)
    assert open_appeals(site.resources.database) == []
