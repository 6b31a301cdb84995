"""Today's code opens and drains a state that commit cb5d6e4 wrote. README.md lists what is in it.

These tests use only commands and HTTP, so that they hold however the modules are arranged.
"""

import html
import json
import re
import sqlite3
import tarfile
import time
from contextlib import closing
from pathlib import Path

import httpx
import pytest
from aiohttp import web

from tests.labeling import LABELER, query, verifies
from tests.processes import Skysieve
from tests.servers import Relay, Server
from tests.services import free_port

pytestmark = pytest.mark.slow

# Each is also a Kafka group id, after `kafka_prefix`.
READERS = {
    "uploads": {"uploads"},
    "decode": {"media"},
    "retry": {"retry"},
    "caption": {"frames"},
    "risk": {"posts"},
    "actor": {"escalations"},
    "trend": {"embeddings", "labels"},
    "discovery": {"sketches"},
    "ledger": {"verdicts", "lifecycle"},
    "letters": {"dead-letters"},
    "labeler": {"labels", "justifications"},
}


class ShiftedSkysieve(Skysieve):
    module = "tests.released.clock"


class Installation:
    """A copy of the released state, whose commands run as if it had been written a moment ago."""

    def __init__(self, folder):
        with tarfile.open(Path(__file__).with_name("state.tar.xz")) as archive:
            archive.extractall(folder, filter="data")
        self.folder = folder
        self.released_outputs = json.loads((folder / "outputs.json").read_text())
        self._shift_s = int((folder / "moment").read_text()) + 1 - time.time()

    def start(self, *arguments, **settings):
        return ShiftedSkysieve(
            self._shift_s, *arguments, state=self.folder / "state", profile="cpu", **settings
        )

    def run(self, *arguments, **settings):
        return self.start(*arguments, **settings).finish().stdout

    def json(self, *arguments, **settings):
        return json.loads(self.run(*arguments, "--json", **settings))

    def sql(self, file, statement, *values):
        with closing(sqlite3.connect(self.folder / "state" / file, timeout=30)) as database, database:
            return database.execute(statement, values).fetchall()

    def lag(self):
        return {pool["name"]: pool["lag"] for pool in self.json("status")["pools"]}


def uri(name):
    return f"at://did:plc:{name.replace('-', '').ljust(24, 'a')}/app.bsky.feed.post/{name}"


def labels(decision):
    return [label["val"] for label in decision["labels"]]


def without_new_fields(today, released):
    """Output may gain fields, but must keep each one that was released."""
    if isinstance(today, dict) and isinstance(released, dict):
        return {key: without_new_fields(today[key], released[key]) for key in released if key in today}
    if isinstance(today, list) and isinstance(released, list) and len(today) == len(released):
        return list(map(without_new_fields, today, released))
    return today


@pytest.fixture
def released(tmp_path):
    return Installation(tmp_path)


@pytest.fixture(scope="module")
def drained(tmp_path_factory):
    """The row has a picture, without which `run` would not wait for the media pools."""
    installation = Installation(tmp_path_factory.mktemp("drained"))
    installation.run("run", installation.folder / "row.jsonl")
    return installation


def test_commands_print_what_the_released_code_printed(released):
    for command, expected in released.released_outputs.items():
        assert without_new_fields(released.json(*command.split()), expected) == expected, command


def test_status_shows_the_backlog_the_dead_letter_the_hold_and_the_shed_load(released):
    status = released.json("status")
    lag = {pool["name"]: pool["lag"] for pool in status["pools"] if pool["lag"]}
    assert lag == dict.fromkeys(READERS, 1) | {"ledger": 7, "labeler": 2}
    assert (status["dead_letters"], status["held_labels"], status["shed"]) == (1, ["gambling"], ["rag"])


def test_the_policy_file_keeps_its_version_and_the_applied_policy_rolls_back(released):
    file, version = released.folder / "policy.toml", released.released_outputs["policy list"]["in_force"]
    assert released.run("policy", "show") == file.read_text()
    check = released.json("policy", "check", file)
    assert (check["version"], check["replaces"], check["heads"]) == (version, version, [])
    assert released.json("policy", "rollback")["removed"] == ["gambling"]


def test_the_head_folder_loads_and_the_promoted_heads_roll_back_to_the_stored_ones(released):
    promoted = released.released_outputs["heads show"]
    earlier = released.json("heads", "rollback")
    assert earlier["filter"]["card"]["lessons"] == []
    assert earlier["english"]["name"] == promoted["english"]["name"]  # Not the shipped head.
    from_folder = released.json("heads", "show", heads=released.folder / "heads")
    assert without_new_fields(from_folder, promoted) == promoted


def test_the_discovered_trend_is_listed(released):
    trends = {trend["id"]: trend for trend in released.json("trend", "list")["trends"]}
    assert (trends["tickets"]["authors"], trends["tickets"]["growth"]) == (6, 5)
    assert uri("tickets-a") in trends["tickets"]["examples"]


def test_ingest_resumes_from_the_stored_cursor(released):
    with Relay() as relay:
        moved = "UPDATE cursors SET name = replace(name, 'wss://relay.example', ?)"
        released.sql("ledger.sqlite", moved, f"ws://127.0.0.1:{relay.port}")
        with released.start("worker", "ingest", relay.url) as ingest:
            assert ingest.until(lambda: relay.cursors) == [1234]


def test_the_reviewer_logs_in_and_sees_the_queue_the_appeal_and_the_picture(released):
    port = free_port()
    with (
        released.start("console", "--listen", port) as console,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", follow_redirects=True, timeout=120) as browser,
    ):
        console.until(lambda: "The console is at" in console.stdout)
        form = browser.get("/").text
        hidden = dict(re.findall(r'type="hidden" name="(\w+)" value="(\w+)"', form))
        action = html.unescape(re.search(r'action="(/login[^"]*)"', form)[1])
        queue = browser.post(action, data=hidden | {"name": "ada", "password": "public-test-password"}).text
        for text in ("I know where you live", "You people are so tiresome", "A walk by", "Look at this"):
            assert text in queue

        def page(name):
            return browser.get("/post", params={"uri": uri(name)}).text

        assert "It is a line from a film." in page("appealed")
        assert "A story." in page("overturned")
        assert "A boat, as Ada describes it." in page("boat")
        frame = browser.get(html.unescape(re.search(r'"(/frame\?[^"]*)"', page("boat"))[1]))
        assert frame.headers["Content-Type"].startswith("image/")


def test_every_waiting_post_is_decided_with_the_stored_heads(drained):
    assert {name for name, lag in drained.lag().items() if lag} <= {"labeler"}  # `run` starts no labeler.
    filter_name = drained.released_outputs["heads show"]["filter"]["name"]
    for topic in ("posts", "escalations", "verdicts"):
        decision = drained.json("explain", uri(f"on-{topic}"))["decision"]
        assert (decision["verdict"], labels(decision)) == ("violation", ["gambling"]), topic
        assert decision["models"]["filter"] == filter_name
    matched = drained.json("explain", uri("on-embeddings"))["decision"]
    assert (matched["stage"], labels(matched)) == ("trend", ["scalping"])
    assert drained.sql("ledger.sqlite", "SELECT 1 FROM sketches WHERE uri = ?", uri("on-sketches"))


def test_every_waiting_picture_is_read(drained):
    for name in ("on-uploads", uri("on-media"), uri("on-retry"), uri("on-frames")):
        decision = drained.json("explain", name)["decision"]
        assert decision["cause"] not in ("unreadable", "unjudged"), name
        assert "frames" in decision["models"], name


def test_the_waiting_ruling_and_dead_letter_are_filed(drained):
    ruled = drained.json("explain", uri("bread"))["decision"]
    assert (ruled["stage"], labels(ruled), ruled["models"]["reviewer"]) == ("human", ["rude"], "ada")
    letters = drained.json("dlq", "list")
    assert [letter["key"] for letter in letters] == [uri("on-dead-letters"), uri("given-up")]


def test_the_labeler_keeps_its_log_its_hold_its_retraction_and_its_declaration(drained):
    async def unavailable(_):
        return web.Response(status=503)

    key, port = drained.run("labeler", "init", "--did", LABELER).strip(), free_port()

    def public():
        found = query(f"http://127.0.0.1:{port}", "*", limit=250)["labels"]
        assert all(verifies(label, key) for label in found)
        return {(label["uri"], label["val"]) for label in found if not label.get("neg")}

    # With the directory away, the labeler goes by the stored declaration, which lacks `scalping`.
    with Server(unavailable) as directory:
        settings = {"plc_url": directory.url, "allow_loopback": True, "labels_per_second": 1000}
        with drained.start("labeler", "serve", "--publish", "--port", port, **settings) as labeler:
            labeler.until(lambda: "serving labels" in labeler.stderr)
            # Withdrawn: `insult` by the retraction, which also covers the unread `late-insult`, and two
            # threats by a delete and a closed account. The edit withdraws nothing.
            threats = {(uri(name), "threat") for name in ("threat", "appealed", "to-edit")}
            standing = {*threats, (uri("bread"), "rude")}
            labeler.until(lambda: public() == standing, seconds=120)
            status = drained.json("labeler", "status")
            waiting = {lane["what"]: lane["labels"] for lane in status["backlog"]}
            assert (status["held"], waiting) == (["gambling"], {"gambling": 67, "scalping": 7})

            assert "Released 67 of gambling" in drained.run("labeler", "release")
            labeler.until(lambda: len(public() - standing) == 67, seconds=120)
            assert {val for _, val in public() - standing} == {"gambling"}
            labeler.interrupt()

    notes = drained.sql("ledger.sqlite", "SELECT name FROM labeler_notes ORDER BY name")
    assert notes == [("Announced",), ("Pulse",), ("State",)]
    positions = drained.sql("bus.sqlite", "SELECT reader, topic FROM positions")
    assert set(positions) >= {(reader, topic) for reader, topics in READERS.items() for topic in topics}
