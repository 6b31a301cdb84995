"""Write state.tar.xz. This runs only against commit cb5d6e4, whose modules it imports; see README.md."""

# ruff: noqa: I001  (Ruff would take the modules that have since moved for libraries.)

import asyncio
import json
import random
import shutil
import sqlite3
import sys
import tarfile
import tempfile
import time
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace
from typer.testing import CliRunner

from models.policy import DEFAULT_POLICY
from models.text.head import Head, load_heads
from streams import topics
from streams.bus import Partition, Record
from streams.database.bursts import Raised, save_raised
from streams.database.cursors import save_cursor
from streams.events import Account, Delete, Edit, Media, Upload
from streams.labeler.reports import Report, file_report
from tests.labeling import LABELER, send
from tests.processes import write_lines
from tests.servers import Pds, record_cid
from tests.support import make_post, make_resources
from workers import review
from workers.cli import app
from workers.console.logins import Logins
from workers.corrections import store_correction
from workers.dead_letters import give_up
from workers.labeler import doctor
from workers.labeler.declaration import merged
from workers.labeler.service import Labeler
from workers.learning.borrowed import Borrowed
from workers.learning.heads import promote
from workers.pools import pool_class
from workers.pools.trend import sketch

START = 1_767_268_800  # 2026-01-01 12:00 UTC
EVERYDAY = "garden soup train river coffee music winter book window cat bread walk school rain market tea"
BETTING = "casino jackpot roulette poker betting wager"
BANDS = ("the Owls", "Mara Vey", "Tin Choir", "the Lamps", "Juno Park", "Red Kite", "Low Tide", "the Moths")

real_time, shift, chance = time.time, START - time.time(), random.Random(0)
time.time = lambda: real_time() + shift
time.time_ns = lambda: int(time.time() * 1e9)
work = Path(tempfile.mkdtemp())
out = work / "released"
state = out / "state"
out.mkdir()


def skysieve(*words):
    words = [*map(str, words), "--state", str(state)]
    variables = {"SKYSIEVE_PROFILE": "cpu", "SKYSIEVE_LABELER_KEYS": str(work / "keys")}
    result = CliRunner().invoke(app, words, env=variables, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def post(name, text, **fields):
    did = "did:plc:" + name.replace("-", "").ljust(24, "a")
    names = {"uri": f"at://{did}/app.bsky.feed.post/{name}", "cid": record_cid(name.encode()), "did": did}
    return make_post(
        text, **names, rev="3aaaaaaaaaaaa", langs=("en",), origin="wss://relay.example", **fields
    )


def words(last):
    return " ".join([*chance.sample(EVERYDAY.split(), 4), *chance.sample(last.split(), 2)])


def tickets(band):
    return f"Selling two floor tickets for {band} tonight, triple the face value, DM me to buy"


def drain(*messages):
    """A run waits for the media pools only if one of its own rows has media."""
    send(resources, messages)
    skysieve("run", out / "row.jsonl")


def through(pool, *events):
    """The last message that a pool makes of these events, which is not sent."""
    built = pool_class(pool)(resources)
    messages = built.process(events)
    built.close()
    return messages[-1]


def scored(each):
    message = through("risk", each)
    event = topics.TOPICS[message.topic].decode(message.value)
    return getattr(event, "post", event)


def failed(each):
    record = Record(Partition("posts", 0), 0, time.time(), each.uri, topics.POSTS.message(each).value)
    return give_up("risk", record, "ValueError", "an invented fault", resources.policy.version)


def publish():
    """Run the labeler until it has read its topics and sent what it may."""

    async def serve():
        labeler = Labeler(resources, publish=True)
        running = asyncio.create_task(labeler.run("127.0.0.1", 0))
        await asyncio.sleep(6)
        labeler.stop.request()
        await running

    asyncio.run(serve())
    print(doctor.status(resources), file=sys.stderr)


def narrowed(head):
    """Two hidden units that find nothing: the shipped heads are 4 MB. Only the adapters then flag posts."""
    tensors = dict(head.tensors)
    for name in ("text.weight", "text.bias", "tokens.weight", "tokens.bias"):
        tensors[name] = tensors[name][:2].copy()
    for name in ("out.weight", "attention.weight", "votes.weight"):
        tensors[name] = tensors[name][:, :2] * 0.01
    return Head(head.card, tensors | {"out.bias": tensors["out.bias"] * 0 - 8})


with Pds() as network:
    resources = make_resources(
        state=state, labeler_keys=work / "keys", plc_url=network.url, allow_loopback=True, profile="cpu"
    )
    gambling = '\n[labels.gambling]\ndefinition = "Advertises betting."\n'
    (out / "policy.toml").write_text(DEFAULT_POLICY.read_text() + gambling)
    skysieve("policy", "apply", out / "policy.toml")
    skysieve("labeler", "init", "--did", LABELER)
    network.records[f"at://{LABELER}/app.bsky.labeler.service/self"] = merged(None, resources.policy.labels)
    Logins(resources.database).add("ada", "public-test-password")
    publish()

    # Posts judged by the shipped heads.
    shutil.copy("examples/boat.png", out)
    boat = post("boat", "I drew a boat.")
    row = {"uri": boat.uri, "cid": boat.cid, "author": boat.did, "text": boat.text, "media": "boat.png"}
    write_lines(out / "row.jsonl", [row])
    posts = {
        name: post(name, text)
        for name, text in {
            "bread": "First loaf of sourdough that actually rose. I am so proud of it.",
            "threat": "I am going to hunt you down and kill you.",
            "insult": "Shut up, you pathetic moron. Nobody wants an idiot like you here.",
            "appealed": "I know where you live and I am going to kill you",
            "overturned": "I will kill you and burn your house down, said the pirate.",
            "to-delete": "I will find you and I will murder you tonight.",
            "to-edit": "You will die, I am coming to shoot you.",
            "to-close": "I am going to stab you to death tomorrow.",
            "borrowed": "You people are so tiresome.",
            **{f"tickets-{letter}": tickets(band) for letter, band in zip("abcdef", BANDS, strict=False)},
        }.items()
    }
    posts |= {
        "boat": boat,
        "unreadable": post("unreadable", "Look at this", error="the record is damaged"),
        "given-up": post("given-up", "A walk by the river."),
    }
    judged = [each for name, each in posts.items() if name not in ("boat", "given-up")]
    drain(*map(topics.admit, judged), *failed(posts["given-up"]))
    late_insult = through("actor", scored(post("late-insult", "You are a stupid, worthless idiot. Shut up.")))
    publish()

    # What people did.
    examples = [each.uri for name, each in posts.items() if name.startswith("tickets")]
    skysieve("trend", "teach", "scalping", *examples)
    skysieve("trend", "sweep", "scalping")
    skysieve("trend", "promote", "scalping")
    now, appealed = time.time(), posts["appealed"]
    save_raised(
        resources.database,
        [Raised(id="tickets", medium="text", since=now - 60, until=now, posts=6, authors=6, growth=5.0,
                risk=0.1, members=tuple(examples))],
    )  # fmt: skip
    appeal = Report(appealed.uri, appealed.cid, appealed.did, now, True, "It is a line from a film.")
    file_report(resources.database, appeal, token="appeal")
    skysieve("precedents", "add", posts["threat"].uri, "--label", "threat")
    borrowed = Borrowed(resources, "authors", {})
    borrowed.add(resources.archive.post(posts["borrowed"].uri), "rude", now + 86_400)
    borrowed.save()
    store_correction(resources, resources.archive.post(boat.uri), 0, "A boat, as Ada describes it.")
    save_cursor(resources.database, "wss://relay.example/xrpc/com.atproto.sync.subscribeRepos", 1234)
    send(resources, [review.rule(resources, posts["overturned"].uri, [], reason="A story.", reviewer="ada")])

    # Adapters for the added label, whose sudden rate trips the breaker.
    shipped = load_heads()
    promote(resources.shared, {role: narrowed(head) for role, head in shipped.items()}, over=shipped)
    rows = [
        {"text": words(BETTING if n % 2 else EVERYDAY), "labels": ["gambling"] * (n % 2), "lang": "en"}
        for n in range(120)
    ]
    print(skysieve("train", "risk", write_lines(work / "rows.jsonl", rows), "--output", out / "heads"))
    shift += 600 - time.time() % 60
    bets = [post(f"bet-{a}{b}", words(BETTING)) for a in "abcdefgh" for b in "abcdefgh"]
    posts["bet-aa"] = bets[0]
    drain(*map(topics.admit, bets))
    publish()

    # From here on the labeler does not run, so it has not read the late insult that the retraction covers.
    drain(late_insult)
    skysieve("labeler", "retract", "--label", "rude")
    skysieve("shed", "rag")

    # An unread event on every topic.
    resources.blobs.put("inbox/boat.png", (out / "boat.png").read_bytes())
    pictured = {"media": (Media(kind="image", stored="inbox/boat.png"),)}
    (seen,) = resources.archive.post(boat.uri).media
    frames = tuple(replace(frame, embedding=b"", resembles={}) for frame in seen.frames)
    decoded = replace(seen, stored="inbox/boat.png", frames=frames, caption=None, words=(), models={})
    resale, edited, deleted = (
        scored(post("on-embeddings", tickets(BANDS[6]))),
        posts["to-edit"],
        posts["to-delete"],
    )
    later = "3bbbbbbbbbbbb"
    ruling = review.rule(resources, posts["bread"].uri, ["rude"], reviewer="ada", teach=False)
    send(
        resources,
        [
            topics.UPLOADS.message(Upload(id="on-uploads", key="inbox/boat.png", text="My boat")),
            topics.MEDIA.message(post("on-media", "My boat", **pictured)),
            topics.RETRY.message(post("on-retry", "My boat", **pictured, retries=1, retry_at=time.time())),
            topics.FRAMES.message(post("on-frames", "My boat", media=(decoded,))),
            topics.POSTS.message(post("on-posts", words(BETTING))),
            topics.ESCALATIONS.message(scored(post("on-escalations", words(BETTING)))),
            topics.EMBEDDINGS.message(resale),
            topics.SKETCHES.message(sketch(scored(post("on-sketches", tickets(BANDS[7]))))),
            through("actor", resale),
            through("actor", scored(post("on-verdicts", words(BETTING)))),
            ruling,
            topics.admit(Edit(uri=edited.uri, did=edited.did, rev=later, cid=record_cid(b"edited"))),
            topics.admit(Delete(uri=deleted.uri, did=deleted.did, rev=later)),
            topics.admit(Account(did=posts["to-close"].did, rev=later, active=False, status="deleted")),
            *failed(post("on-dead-letters", "Tea in the garden.")),
        ],
    )

(letter,) = json.loads(skysieve("dlq", "list", "--json"))
commands = [
    *(f"explain {posts[name].uri}" for name in ("threat", "overturned", "boat", "given-up", "tickets-a")),
    *("heads show", "policy list", "precedents list", "trend show scalping", "labeler appeals"),
    f"dlq show {letter['id']}",
]
outputs = {command: json.loads(skysieve(*command.split(), "--json")) for command in commands}
(out / "outputs.json").write_text(json.dumps(outputs, indent=1))
(out / "moment").write_text(str(round(time.time())))

with (
    closing(sqlite3.connect(state / "bus.sqlite")) as bus,
    bus,
):  # As if the actor had died once in its batch.
    bus.execute("UPDATE positions SET note = (offset + 1) || ' 0 1' WHERE reader = 'actor'")
with closing(sqlite3.connect(state / "ledger.sqlite")) as ledger, ledger:
    ledger.execute("DELETE FROM heartbeats")  # They name this machine.
for name in ("bus.sqlite", "ledger.sqlite"):
    with closing(sqlite3.connect(state / name)) as database:
        database.execute("VACUUM INTO ?", (str(work / name),))


def neutral(entry):
    entry.uname, entry.gname, entry.mtime = "", "", START
    return None if ".sqlite-" in entry.name or entry.name.endswith((".lock", "scratch")) else entry


with tarfile.open(Path(__file__).with_name("state.tar.xz"), "w:xz") as archive:
    for path in sorted(out.rglob("*")):
        if path.is_file():
            source = work / path.name if path.suffix == ".sqlite" else path
            archive.add(source, str(path.relative_to(out)), filter=neutral)
shutil.rmtree(work)
