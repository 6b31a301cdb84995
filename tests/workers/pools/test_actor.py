"""What the actor fetches for a generative judge, and that no verdict waits for another post's slow parts."""

import asyncio
import io
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from threading import Event

import pytest

from models.judges.base import NoJudge
from models.judges.generative import GenerativeJudge
from models.judges.lite import Lite
from models.judges.precedents import Precedents
from models.judges.startup_check import CheckResult
from models.judges.vote import PrecedentVote
from streams.atproto.http import TryLater
from streams.errors import Unavailable
from streams.events import Frame, Media
from tests.models.judges.fakes import THREAT_SIGN, Oracle, text_of
from tests.support import make_post, make_resources
from workers.pools.actor import ActorStage
from workers.pools.actor.context import ContextLoader

STUCK_S = 30  # Only a failing test waits this long.


class Gate(Event):
    """Blocks a slow step until the test opens it."""

    def __init__(self):
        super().__init__()
        self.reached = Event()

    def block(self):
        self.reached.set()
        assert self.wait(STUCK_S), "a verdict waited for this"


class Slow:
    """A network, a blob store and a model in which every slow step waits at its own gate."""

    def __init__(self):
        self.parents, self.frames, self.reasons, self.fetched = Gate(), Gate(), Gate(), []
        self.model = Oracle()
        self.model.generate = lambda prompts, max_tokens: [self.reasons.block() for _ in prompts]

    async def record(self, uri, timeout_s):
        self.fetched.append(uri)
        if uri == "at://away":
            raise TryLater("the PDS is down", 5)
        if uri != "at://quick":
            await asyncio.to_thread(self.parents.block)
        return make_post(f"words of {uri}")

    def get(self, key):
        self.frames.block()
        THREAT_SIGN.save(jpeg := io.BytesIO(), "JPEG")
        return jpeg.getvalue() if key == "sign" else None

    def open_all(self):
        for gate in (self.parents, self.frames, self.reasons):
            gate.set()


@pytest.fixture
def slow():
    return Slow()


@pytest.fixture
def act(tmp_path, slow):
    resources = make_resources(state=tmp_path)
    now = resources.snapshot()
    lite = Lite(slow.model, now.policy, "full")
    judge = GenerativeJudge("lite", now.policy, lite, CheckResult(), lite)
    context = ContextLoader(resources.archive, slow, nullcontext(slow))
    with closing(ActorStage(lambda now: judge, Precedents(), context)) as stage:
        yield lambda *posts: ((claim.post.text, claim.ruling.verdict) for _, claim in stage(posts, now))
        slow.open_all()


def picture(text, key="sign"):
    return make_post(text, media=(Media(kind="image", frames=(Frame(key=key),)),))


def test_an_approval_waits_for_no_picture_parent_or_reason_in_its_batch(act, slow):
    verdicts = act(
        picture("look"), make_post("reply", parent="at://slow"), make_post("dimwit"), make_post("hi")
    )
    assert next(verdicts) == ("hi", "approve")
    assert not slow.reasons.reached.is_set()
    slow.reasons.set()
    assert next(verdicts) == ("dimwit", "violation")
    slow.parents.set()
    assert next(verdicts) == ("reply", "approve")
    slow.frames.set()
    assert list(verdicts) == [("look", "violation")]


def test_a_reply_waits_for_its_own_parent_alone(act, slow):
    verdicts = act(
        make_post("dimwit"), make_post("a", parent="at://slow"), make_post("b", quote="at://quick")
    )
    assert next(verdicts) == ("b", "approve")
    assert slow.reasons.reached.wait(STUCK_S)
    slow.parents.set()
    assert next(verdicts) == ("a", "approve")
    slow.reasons.set()
    assert list(verdicts) == [("dimwit", "violation")]


def test_a_parent_is_fetched_once_and_only_if_it_is_not_at_hand(act, slow):
    slow.open_all()
    root = make_post("the root")
    parents = {"a": "at://slow", "b": "at://slow", "c": root.uri, "d": "at://away"}
    verdicts = dict(act(root, *(make_post(text, parent=uri) for text, uri in parents.items())))
    assert verdicts == dict.fromkeys(["the root", *parents], "approve")
    assert sorted(slow.fetched) == ["at://away", "at://slow"]
    replies = [
        line for prompt in slow.model.chosen for line in text_of(prompt).splitlines() if "replies" in line
    ]
    assert sorted("root" in line for line in replies) == [False, False, True]


def test_a_post_whose_frames_are_gone_is_marked_unreadable(tmp_path, slow):
    slow.open_all()
    with ContextLoader(make_resources(state=tmp_path).archive, slow, nullcontext(slow)) as context:
        [], [item] = context.load([picture("look", "gone")])
        assert "expired" in item.result().post.error


def test_an_outage_while_reasons_are_written_fails_the_batch(act, slow):
    def generate(prompts, max_tokens):
        raise Unavailable("the model is away")

    slow.model.generate = generate
    with pytest.raises(Unavailable):
        list(act(make_post("dimwit"), make_post("hi")))


def test_the_classifier_judges_a_short_request_while_it_is_busy_with_a_long_one(tmp_path):
    now, gate = make_resources(state=tmp_path).snapshot(), Gate()

    class Classifier(NoJudge):
        def judge(self, items):
            if items[0].post.text == "long":
                gate.block()
            return super().judge(items)

    judge = PrecedentVote(Classifier(), Precedents(), now.policy, filter_head=None)

    def act(text):
        return list(ActorStage(lambda now: judge, Precedents())([make_post(text)], now))

    with ThreadPoolExecutor(1) as thread:
        long = thread.submit(act, "long")
        assert gate.reached.wait(STUCK_S)
        assert act("short")
        gate.set()
        assert long.result()
