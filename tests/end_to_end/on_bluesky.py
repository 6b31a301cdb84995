"""The labeler against Bluesky's own PLC, PDS and Ozone. They need a network apart: `make test-bluesky`."""

import itertools
import json
import os
import re
import subprocess
import time
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import psycopg
import pytest
from msgspec.structs import replace

from streams.events import PROFILES
from streams.labeler import state_store
from streams.ledger.review_queue import ReviewQueue
from streams.times import DAY_S
from streams.topics import VERDICTS
from tests.labeling import HTTP, query, send, verifies
from tests.media import encoded, scenery
from tests.processes import Skysieve, read_lines
from tests.servers import POSTS, post_record
from tests.services import free_port, serving, wait_until
from tests.streams.ledger.test_strikes import STRIKES
from tests.support import ROOT, make_claim, make_resources
from workers.registry.precedents import PRECEDENTS, decode_precedent
from workers.services.labeler.doctor import status

INSTALLED = ROOT / ".tools/bluesky"
PLC, PDS, APPVIEW = "http://localhost:2582", "http://localhost:2583", "http://localhost:2584"
FIREHOSE = "ws://localhost:2583/xrpc/com.atproto.sync.subscribeRepos"
INSULT = "Shut up, you stupid worthless idiot"
OTHER_INSULT = "What a pathetic loser you are, you disgusting moron"
CALM = "Lovely walk by the river this morning"
ADVERT = "Handmade candles at the market this weekend, come and see"
TICKETS = "T1X FOR SALE, two floor seats"
JEERS = ("shut up", "log off loser", "just shut up", "you disgust me")
EVENT = "tools.ozone.moderation.defs#modEvent"
PASSWORD = "hunter2"  # Also that of the package's own moderator.


class User:
    def __init__(self, name, *, new=True):
        self._headers, self.email = {}, f"{name}@example.com"
        login = {"handle": f"{name}.test", "identifier": f"{name}.test", "email": self.email}
        method = "com.atproto.server." + ("createAccount" if new else "createSession")
        session = self.call(method, **login, password=PASSWORD)
        self.did, self._headers = session["did"], {"Authorization": f"Bearer {session['accessJwt']}"}

    def request(self, verb, method, labeler, headers=(), **content):
        proxy = {"atproto-proxy": f"{labeler}#atproto_labeler"} if labeler else {}
        return HTTP.request(
            verb, f"{PDS}/xrpc/{method}", headers=self._headers | proxy | dict(headers), **content
        )

    def call(self, method, labeler=None, status=200, **body):
        response = self.request("POST", method, labeler, json=body)
        assert response.status_code == status, response.text
        return response.json()

    def ask(self, method, labeler=None, **params):
        return self.request("GET", method, labeler, params=params).raise_for_status().json()

    def post(self, text, **fields):
        made = self.call(
            "com.atproto.repo.createRecord",
            repo=self.did,
            collection=POSTS,
            record=post_record(text, **fields),
        )
        return {"$type": "com.atproto.repo.strongRef", "uri": made["uri"], "cid": made["cid"]}

    @property
    def account(self):
        return {"$type": "com.atproto.admin.defs#repoRef", "did": self.did}

    def set_profile(self, **fields):
        name = {"repo": self.did, "collection": PROFILES, "rkey": "self"}
        made = self.call("com.atproto.repo.putRecord", **name, record={"$type": PROFILES, **fields})
        return {"$type": "com.atproto.repo.strongRef", "uri": made["uri"], "cid": made["cid"]}

    def report(self, labeler, subject, kind, status=200):
        reason = {"reasonType": f"com.atproto.moderation.defs#reason{kind}", "reason": "It is a film quote."}
        return self.call("com.atproto.moderation.createReport", labeler, status, subject=subject, **reason)


@pytest.fixture(scope="module")
def bluesky(postgres, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bluesky")
    command = [
        ROOT / "deploy/bluesky/start.sh",
        INSTALLED,
        folder,
        postgres.replace("+psycopg", "") + "/postgres",
    ]
    with serving(command, 2587) as servers:
        wait_until(lambda: (folder / "ready").exists() or servers.poll() is not None)
        yield folder


@contextmanager
def subscriber(did, output):
    """Gives a function that tells what the subscriber holds so far."""
    with Path(__file__).with_name("subscriber.mjs").open() as script, output.open("w") as out:
        variables = os.environ | {"LABELER": did, "PLC": PLC}
        command = [INSTALLED / "env/bin/node", "--input-type=module"]
        node = subprocess.Popen(command, stdin=script, stdout=out, cwd=INSTALLED, env=variables)

    def labels(subject, val="rude"):
        assert node.poll() is None, "the subscriber refused a label"
        return [each for each in read_lines(output) if (each["uri"], each["val"]) == (uri_of(subject), val)]

    try:
        yield labels
    finally:
        node.kill()
        node.wait()


@contextmanager
def pipeline(settings):
    """`skysieve run`, once it is judging what comes through the firehose."""
    resources = make_resources(**settings)
    with Skysieve("run", FIREHOSE, **settings) as running:
        user, posted = User(f"first{free_port()}"), []

        def judging():
            posted.append(user.post(CALM)["uri"])
            time.sleep(2)
            return resources.archive.cases(posted)

        running.until(judging)
        yield resources


def uri_of(subject):
    return subject.get("uri") or subject["did"]


def decision(resources, subject):
    case = resources.archive.case(uri_of(subject))
    return case and case.decision


def emailed_code(bluesky, user):
    mail = [each for each in read_lines(bluesky / "mail.jsonl") if each["to"] == user.email][-1]
    return re.search(r"\b[A-Z2-7]{5}-[A-Z2-7]{5}\b", mail["html"])[0]


def test_on_its_own(bluesky, tmp_path):
    owner, author, stranger, port = User("sieve"), User("author"), User("stranger"), free_port()
    settings = {"plc_url": PLC, "allow_loopback": True, "state": tmp_path / "state"}
    endpoint = f"http://localhost:{port}"

    def labeler(*arguments, code=0, **changes):
        given = settings | {"labeler_password": PASSWORD} | changes
        return Skysieve("labeler", *arguments, **given).finish(code)

    def register(*arguments):
        assert "emailed" in labeler("register", *arguments).stdout
        labeler("register", *arguments, "--token", emailed_code(bluesky, owner))

    def failing(code):
        return {
            each["check"] for each in json.loads(labeler("doctor", "--json", code=code).stdout) if each["fix"]
        }

    first_key = labeler("init", "--did", owner.did).stdout.strip()
    assert failing(1) == {"key entry", "service entry", "declaration", "server"}
    register("--endpoint", endpoint)
    assert "--replace" in labeler("register", "--endpoint", "http://localhost:1", code=2).stderr

    record = {"repo": owner.did, "collection": "app.bsky.labeler.service", "rkey": "self"}
    theirs = {"policies": {"labelValues": ["!warn"]}, "createdAt": "2026-01-01T00:00:00Z", "kept": 1}
    owner.call("com.atproto.repo.putRecord", **record, record=theirs)
    assert "password" in labeler("declare", code=2, labeler_password="wrong").stderr
    labeler("declare")
    declared = owner.ask("com.atproto.repo.getRecord", **record)["value"]
    assert declared["kept"] == 1
    assert "sexual-text" in declared["policies"]["labelValues"]
    assert declared["policies"]["labelValues"][:2] == ["!warn", "porn"]

    serve = ("labeler", "serve", "--publish", "--port", port)
    with pipeline(settings) as resources, Skysieve(*serve, **settings) as server:
        server.until(lambda: "serving labels" in server.stderr)
        with subscriber(owner.did, tmp_path / "labels.jsonl") as labels:
            insult, calm = author.post(INSULT), author.post(CALM)
            (label,) = server.until(lambda: labels(insult))
            assert (label["cid"], label["key"]) == (insult["cid"], first_key)
            server.until(lambda: status(resources.database).subscribers)
            assert failing(0) == set()

            crowd = [User(f"crowd{number}") for number in range(12)]
            copies = [stranger.post(ADVERT) for _ in range(20)]
            for user, text in zip(crowd, itertools.cycle(JEERS)):
                user.post(text, reply={"root": calm, "parent": calm})
            for user in crowd[:6]:
                user.report(owner.did, calm, "Rude")
            crowd[0].report(owner.did, author.account, "Spam")
            queue = ReviewQueue(resources.database)
            wanted = {"reported": 2, "repeats": 1, "pile-on": 1}
            server.until(lambda: wanted.items() <= queue.counts().items())
            server.until(lambda: "6 accounts" in decision(resources, calm).justification.summary)
            assert queue.waiting("", 1)[0].uri == calm["uri"]
            assert Skysieve("explain", calm["uri"], **settings).finish().stdout.count("film quote") == 6
            labeler("rule", decision(resources, copies[0]).group, "rude")
            server.until(lambda: all(map(labels, copies)))
            server.until(lambda: resources.archive.posts([calm["uri"]])[calm["uri"]].attempt == 1)

            stranger.report(owner.did, insult, "Appeal", status=403)
            author.report(owner.did, insult, "Appeal")
            (appeal,) = json.loads(labeler("appeals", "--json").stdout)
            assert (appeal["uri"], appeal["reason"]) == (insult["uri"], "It is a film quote.")
            labeler("rule", insult["uri"], "safe")
            server.until(lambda: labels(insult)[-1].get("neg"))
            assert json.loads(labeler("appeals", "--json").stdout) == []

        second_key = labeler("rotate").stdout.strip()
        register()
        server.until(lambda: verifies(query(endpoint, insult["uri"])["labels"][0], second_key))
        with subscriber(owner.did, tmp_path / "again.jsonl") as again:
            server.until(lambda: len(again(insult)) == 2)
            assert again(insult)[0] == label | {"key": second_key}
        server.interrupt()


def test_a_link_card_an_edit_and_an_accounts_deletion(bluesky, tmp_path):
    author, blogger = User("leaver"), User("blogger")
    with pipeline({"plc_url": PLC, "allow_loopback": True, "state": tmp_path / "state"}) as resources:

        def case(subject):
            return resources.archive.case(subject["uri"])

        document = {"site": "https://blog.test", "title": INSULT, "publishedAt": "2026-01-01T00:00:00Z"}
        made = blogger.call(
            "com.atproto.repo.createRecord",
            repo=blogger.did,
            collection="site.standard.document",
            record=document,
        )
        refs = [{"uri": made["uri"], "cid": made["cid"]}]
        card = {"uri": "https://blog.test", "title": "", "description": "", "associatedRefs": refs}
        shared = author.post("", embed={"$type": "app.bsky.embed.external", "external": card})
        assert wait_until(lambda: decision(resources, shared)).verdict == "violation"

        insult = author.post(INSULT)
        name = {"repo": author.did, "collection": POSTS, "rkey": insult["uri"][-13:]}
        edit = author.call("com.atproto.repo.putRecord", **name, record=post_record(CALM))
        wait_until(lambda: case(insult) and len({claim.draft.cid for claim in case(insult).claims}) == 2)
        assert (case(insult).cid, case(insult).label_cids["rude"]) == (edit["cid"], insult["cid"])

        author.request("POST", "com.atproto.server.requestAccountDelete", None).raise_for_status()
        proof = {"did": author.did, "password": PASSWORD, "token": emailed_code(bluesky, author)}
        author.request("POST", "com.atproto.server.deleteAccount", None, json=proof).raise_for_status()
        wait_until(lambda: case(insult).deleted and case(shared).deleted)


def test_through_ozone(bluesky, tmp_path):
    ozone, moderator, author = (
        (bluesky / "ready").read_text(),
        User("mod-authority", new=False),
        User("poster"),
    )
    settings = {"plc_url": PLC, "allow_loopback": True, "state": tmp_path / "state"}
    through = settings | {"ozone": ozone, "ozone_password": PASSWORD}

    def events(subject, kind):
        found = moderator.ask(
            "tools.ozone.moderation.queryEvents", ozone, subject=subject["uri"], types=EVENT + kind
        )
        return found["events"][::-1]

    def act(subject, kind, **fields):
        event = {"$type": EVENT + kind, **fields}
        moderator.call(
            "tools.ozone.moderation.emitEvent", ozone, event=event, subject=subject, createdBy=ozone
        )

    def claim(subject, attempt, *labels, **options):
        post = wait_until(lambda: resources.archive.posts([subject["uri"]]))[subject["uri"]]
        send(resources, [VERDICTS.message(make_claim(replace(post, attempt=attempt), *labels, **options))])

    def serve():
        server = Skysieve("labeler", "serve", "--publish", **through)
        server.until(lambda: '"ready"' in server.stderr)
        return server

    with pipeline(settings) as resources, subscriber(ozone, tmp_path / "labels.jsonl") as labels:
        with serve() as server:
            insult, unsure = author.post(INSULT), author.post(CALM)
            server.until(lambda: labels(insult))
            (applied,) = (
                each for each in events(insult, "Label") if each["event"]["createLabelVals"] == ["rude"]
            )
            assert decision(resources, insult).justification.summary in applied["event"]["comment"]

            claim(unsure, 1, "rude", verdict="review")
            (report,) = server.until(lambda: events(unsure, "Report"))
            assert report["event"]["comment"].startswith("So says actor")
            act(unsure, "Acknowledge")
            server.until(lambda: decision(resources, unsure).stage == "human")
            assert decision(resources, unsure).verdict == "approve"

            reported, reporter = author.post("The ferry leaves at noon"), User("reporter")
            for subject in (reported, author.account):
                reporter.report(ozone, subject, "Spam")
                server.until(
                    lambda each=subject: getattr(decision(resources, each), "cause", "") == "reported"
                )
                act(subject, "Acknowledge")
                server.until(lambda each=subject: decision(resources, each).stage == "human")
            assert len(events(reported, "Report")) == 1

        # It forgets what it has delivered, as after a crash, and a moderator acts while it is away.
        with state_store.changing(resources.database, state_store.OzoneProgress) as (_, progress):
            progress.delivered_seq = 0
        act(insult, "Label", createLabelVals=[], negateLabelVals=["rude"], comment="A film quote.")
        with serve() as server:
            server.until(lambda: decision(resources, insult).stage == "human")
            ruling = decision(resources, insult)
            assert "rude" not in {label.val for label in ruling.labels}
            assert "A film quote." in ruling.justification.summary
            precedents = map(decode_precedent, resources.kv.changes(PRECEDENTS).poll().values())
            assert {each.uri for each in precedents} == {insult["uri"], unsure["uri"]}

            claim(insult, 2, "rude")
            later = author.post(OTHER_INSULT)  # A person has approved the first one's words.
            server.until(lambda: labels(later))
            assert any(
                held.order == 2 for held in resources.archive.cases([insult["uri"]])[insult["uri"]].claims
            )
            assert [each.get("neg", False) for each in labels(insult)] == [False, True]
            about = [each["event"] for each in events(insult, "Label")]
            assert sum("rude" in each["createLabelVals"] + each["negateLabelVals"] for each in about) == 2

            author.call(
                "com.atproto.repo.deleteRecord", repo=author.did, collection=POSTS, rkey=later["uri"][-13:]
            )
            server.until(lambda: labels(later)[-1].get("neg"))
            server.interrupt()


def with_strikes(folder, trusted):
    rules = f'trusted = ["{trusted.did}"]{STRIKES}[labels.spam]\nwords = ["tix for sale"]\n'
    (policy := folder / "policy.toml").write_text(rules)
    return {"plc_url": PLC, "allow_loopback": True, "state": folder / "state", "policy": policy}


def an_exact_rule_labels_all_but_the_trusted(server, resources, labels, author, trusted):
    spared = trusted.post(TICKETS)
    found = server.until(lambda: decision(resources, spared))
    assert (found.verdict, found.cause, found.stage) == ("review", "policy", "rule")
    matched = author.post(TICKETS)
    (label,) = server.until(lambda: labels(matched, "spam"))
    assert (label["cid"], decision(resources, matched).stage) == (matched["cid"], "rule")
    assert not labels(spared, "spam")  # It was decided first, so its label would have come first.


def appview_shows(postgres, label):
    """Whether Bluesky's AppView puts the label on its account. The part that would store it is not public."""
    with psycopg.connect(postgres.replace("+psycopg", "") + "/postgres") as connection:
        connection.execute(
            "INSERT INTO appview_skysieve.label (src, uri, cid, val, neg, cts, exp)"
            " VALUES (%(src)s, %(uri)s, '', %(val)s, false, %(cts)s, %(exp)s) ON CONFLICT DO NOTHING",
            label,
        )
    asked = {"params": {"actor": label["uri"]}, "headers": {"atproto-accept-labelers": label["src"]}}
    profile = HTTP.get(f"{APPVIEW}/xrpc/app.bsky.actor.getProfile", **asked).raise_for_status().json()
    return label["val"] in [each["val"] for each in profile["labels"]]


def days_until(exp):
    return (datetime.fromisoformat(exp).timestamp() - time.time()) / DAY_S


def earn_a_label_and_lose_it(server, author, labels, overturn):
    """Three insults label the account, overturning one withdraws that, and a fourth brings it back."""
    insults = [author.post(text) for text in (INSULT, INSULT + "!", OTHER_INSULT)]
    (label,) = server.until(lambda: labels(author.account))
    assert "cid" not in label and days_until(label["exp"]) == pytest.approx(30, abs=0.05)
    server.until(lambda: labels(insults[2]))
    overturn(insults[2])
    server.until(lambda: labels(author.account)[-1].get("neg"))
    author.post(INSULT + "!!")
    server.until(lambda: len(labels(author.account)) == 3)


def test_accounts_and_profiles_on_its_own(bluesky, postgres, tmp_path):
    owner, author, trusted, port = User("strict"), User("striker"), User("regular"), free_port()
    settings = with_strikes(tmp_path, trusted)

    def labeler(*arguments):
        return Skysieve("labeler", *arguments, **settings, labeler_password=PASSWORD).finish()

    labeler("init", "--did", owner.did)
    labeler(*(register := ("register", "--endpoint", f"http://localhost:{port}")))
    labeler(*register, "--token", emailed_code(bluesky, owner))
    serve = ("labeler", "serve", "--publish", "--port", port)
    with pipeline(settings) as resources, Skysieve(*serve, **settings) as server:
        server.until(lambda: "serving labels" in server.stderr)
        with subscriber(owner.did, tmp_path / "labels.jsonl") as labels:
            earn_a_label_and_lose_it(
                server, author, labels, lambda post: labeler("rule", post["uri"], "safe")
            )
            assert appview_shows(postgres, labels(author.account)[-1])
            an_exact_rule_labels_all_but_the_trusted(server, resources, labels, author, trusted)
            assert "rude: 3 of 3" in Skysieve("explain", author.did, **settings).finish().stdout

            owner.report(owner.did, author.account, "Appeal", status=403)
            author.report(owner.did, author.account, "Appeal")
            assert [each["uri"] for each in json.loads(labeler("appeals", "--json").stdout)] == [author.did]
            labeler("rule", author.did, "threat", "--days", 40 / DAY_S)
            server.until(lambda: labels(author.account)[-1].get("neg"))
            brief = server.until(lambda: labels(author.account, "threat"))[0]
            assert appview_shows(postgres, brief)

            picture = {"content": encoded(scenery(0)), "headers": {"Content-Type": "image/png"}}
            avatar = author.request("POST", "com.atproto.repo.uploadBlob", None, **picture).json()["blob"]
            profile = author.set_profile(displayName="Striker", description=INSULT, avatar=avatar)
            found = server.until(lambda: decision(resources, profile))
            assert (found.verdict, found.cause, len(found.media)) == ("review", "policy", 1)
            labeler("rule", profile["uri"], "rude")
            (label,) = server.until(lambda: labels(profile))
            assert label["cid"] == profile["cid"]
            author.set_profile(displayName="Striker", description=CALM)
            server.until(lambda: labels(profile)[-1].get("neg"))

            server.until(lambda: labels(author.account, "threat")[-1].get("neg"))
            assert days_until(brief["exp"]) < 0 and not appview_shows(postgres, brief)


def test_accounts_and_profiles_through_ozone(bluesky, tmp_path):
    moderator, author, trusted = User("mod-authority", new=False), User("repeater"), User("veteran")
    ozone, settings = (bluesky / "ready").read_text(), with_strikes(tmp_path, trusted)

    def act(subject, kind, **fields):
        event = {"$type": EVENT + kind, **fields}
        moderator.call(
            "tools.ozone.moderation.emitEvent", ozone, event=event, subject=subject, createdBy=ozone
        )

    def remove(subject):
        act(subject, "Label", createLabelVals=[], negateLabelVals=["rude"])

    serve = Skysieve("labeler", "serve", "--publish", **settings, ozone=ozone, ozone_password=PASSWORD)
    with (
        serve as server,
        pipeline(settings) as resources,
        subscriber(ozone, tmp_path / "labels.jsonl") as labels,
    ):
        server.until(lambda: '"ready"' in server.stderr)
        earn_a_label_and_lose_it(server, author, labels, remove)
        an_exact_rule_labels_all_but_the_trusted(server, resources, labels, author, trusted)

        copies = [author.post(ADVERT) for _ in range(10)]
        server.until(lambda: all(getattr(decision(resources, each), "group", None) for each in copies))
        group = {"types": EVENT + "Report", "comment": "the rest of its group"}
        (report,) = server.until(
            lambda: moderator.ask("tools.ozone.moderation.queryEvents", ozone, **group)["events"]
        )
        act(report["subject"], "Label", createLabelVals=["spam"], negateLabelVals=[])
        server.until(lambda: all(labels(each, "spam") for each in copies))

        remove(author.account)
        server.until(lambda: decision(resources, author.account).stage == "human")
        assert decision(resources, author.account).verdict == "approve"
        act(author.account, "Label", createLabelVals=["threat"], negateLabelVals=[], durationInHours=48)
        (label,) = server.until(lambda: decision(resources, author.account).labels)
        assert (label.val, days_until(label.exp)) == ("threat", pytest.approx(2, abs=0.01))

        profile = author.set_profile(description=INSULT)
        reports = {"subject": profile["uri"], "types": EVENT + "Report"}
        server.until(lambda: moderator.ask("tools.ozone.moderation.queryEvents", ozone, **reports)["events"])
        act(profile, "Acknowledge")
        server.until(lambda: decision(resources, profile).verdict == "approve")
        # Nothing that the moderator did was sent back to Ozone.
        assert [len(labels(author.account, val)) for val in ("rude", "threat")] == [4, 1]
