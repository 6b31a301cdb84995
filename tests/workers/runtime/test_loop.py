"""The worker loop, on both buses, with pools that misbehave."""

import asyncio
import threading
import time

import pytest

from streams.errors import Misconfigured, Unavailable
from streams.topics import DEAD_LETTERS, ESCALATIONS, POSTS, RETRY, VERDICTS, Message, Routed
from tests.support import make_post, make_resources, read_events
from workers.runtime.loop import Worker
from workers.runtime.shutdown import Stop
from workers.runtime.stage import Stage


class Crash(BaseException):
    """As far as the bus can tell, the process died: the loop gets no chance to commit."""


class Rig:
    def __init__(self, resources, bus):
        self.resources, self.bus, self.batches = resources, bus, []

    async def send(self, *texts, topic=POSTS):
        # One key, so that Kafka too keeps them in order.
        await self.bus.send([topic.message(make_post(text))._replace(key="one") for text in texts])

    async def work(self, misbehave=lambda texts: None, name="risk", stop=None):
        """Pass posts on until none is left."""
        rig, stop = self, stop or Stop()

        class Copy(Stage):
            wait_s = 0.3

            def __call__(self, posts, now):
                rig.batches.append([post.text for post in posts])
                misbehave(rig.batches[-1])
                return [Routed(ESCALATIONS, post) for post in posts]

        async def until_drained():
            while await self.lag(name) and not await stop.sleep(0.05):
                pass
            stop.request()

        async with asyncio.timeout(120):
            await stop.together(
                Worker(name, Copy, self.resources.snapshot, self.bus, stop).run(), until_drained()
            )

    async def lag(self, name="risk"):
        return (await self.bus.lag())[name]

    async def passed(self):
        return sorted(post.text for post in await read_events(self.bus, ESCALATIONS, await self.lag("actor")))


@pytest.fixture
async def rig(on_each_bus):
    resources = make_resources(**on_each_bus)
    async with resources.open_bus() as bus:
        yield Rig(resources, bus)


def on(text, error):
    def misbehave(texts):
        if text in texts:
            raise error

    return misbehave


async def test_events_are_batched_off_the_event_loop(rig):
    threads = []
    await rig.send(*"abc")
    await rig.work(lambda texts: threads.append(threading.current_thread()))
    assert rig.batches == [list("abc")]
    assert threads != [threading.current_thread()]
    assert await rig.passed() == list("abc")


async def test_a_poison_event_is_dead_lettered_alone_and_its_post_goes_to_review(rig, capsys):
    await rig.send(*"abc", "poison", *"de")
    await rig.bus.send([Message("posts", "junk", b"\xc1 not an event")])
    await rig.work(on("poison", ValueError("no good: poison")))

    assert await rig.passed() == list("abcde")
    letters = {letter.key: letter for letter in await read_events(rig.bus, DEAD_LETTERS, 2)}
    assert letters["junk"].payload == b"\xc1 not an event"
    assert letters["one"].cause == "ValueError: no good: poison"
    (claim,) = await read_events(rig.bus, VERDICTS, 1)
    assert (claim.post.text, claim.ruling.verdict, claim.ruling.cause) == ("poison", "review", "unjudged")
    assert "poison" not in "".join(capsys.readouterr())


@pytest.mark.parametrize("outage", [Unavailable("away"), OSError(28, "No space left on device")])
async def test_an_outage_is_waited_out_and_condemns_nothing(rig, outage):
    await rig.send(*"ab")
    await rig.work(lambda texts: on("a", outage)(texts if len(rig.batches) <= 3 else []))
    assert rig.batches == [list("ab")] * 4
    assert (await rig.passed(), await rig.lag("ledger")) == (list("ab"), 0)


async def test_nothing_is_committed_until_its_outputs_are_acknowledged(rig, monkeypatch):
    await rig.send("a")
    send, lags = rig.bus.send, []

    async def fail_once(messages):
        lags.append(await rig.lag())
        if len(lags) == 1:
            raise Unavailable("no answer")
        await send(messages)

    monkeypatch.setattr(rig.bus, "send", fail_once)
    await rig.work()
    assert (lags, await rig.passed()) == ([1, 1], ["a"])


async def test_only_an_event_that_crashes_alone_three_times_is_given_up(rig):
    await rig.send("a", "fatal", "b")
    for _ in range(5):
        with pytest.raises(Crash):
            await rig.work(on("fatal", Crash()))
    await rig.work(on("fatal", Crash()))

    assert rig.batches == [*[["a", "fatal", "b"]] * 2, ["a"], *[["fatal"]] * 3, ["b"]]
    assert await rig.passed() == ["a", "b"]
    (letter,) = await read_events(rig.bus, DEAD_LETTERS, 1)
    assert POSTS.decode(letter.payload).text == "fatal"


async def test_after_one_death_a_batch_is_tried_whole(rig):
    await rig.send(*"abc")
    with pytest.raises(Crash):
        await rig.work(on("a", Crash()))
    await rig.work()
    assert rig.batches == [list("abc")] * 2


async def test_innocent_kills_condemn_nothing_and_batching_resumes(rig):
    await rig.send(*"abcd")
    for unlucky in "aaabbccd":
        with pytest.raises(Crash):
            await rig.work(on(unlucky, Crash()))
    await rig.send(*"ef")
    await rig.work()
    assert rig.batches[-1] == list("ef")
    assert (await rig.passed(), await rig.lag("ledger")) == (list("abcdef"), 0)


async def test_a_mistake_in_the_settings_ends_the_worker_and_blames_no_event(rig):
    await rig.send(*"ab")
    with pytest.raises(Misconfigured):
        await rig.work(on("a", Misconfigured("mend it")))
    await rig.work()
    assert rig.batches == [list("ab")] * 2


async def test_a_stop_finishes_the_batch_in_hand(rig):
    stop, loop = Stop(), asyncio.get_running_loop()
    await rig.send(*"ab")
    await rig.work(lambda texts: (loop.call_soon_threadsafe(stop.request), time.sleep(0.2)), stop=stop)
    assert (await rig.lag(), await rig.passed()) == (0, list("ab"))


async def test_the_retry_topic_is_delayed(rig):
    sent, seen = time.time(), []
    await rig.send("a", topic=RETRY)
    await rig.work(lambda texts: seen.append(time.time()), name="retry")
    assert seen[0] >= sent + RETRY.delay_s - 0.01


async def test_when_most_events_fail_they_wait_and_none_is_dead_lettered(rig):
    texts = [f"threat {number:02}" for number in range(20)]

    def broken_for_a_while(batch):
        if rig.batches.count(texts) < 3:
            raise RuntimeError("the model file is truncated")

    await rig.send(*texts)
    await rig.work(broken_for_a_while)
    assert (await rig.passed(), await rig.lag("letters"), await rig.lag("ledger")) == (texts, 0, 0)


async def test_any_number_of_undecodable_messages_are_dead_lettered(rig):
    await rig.bus.send([Message("posts", "junk", b"\xc1")] * 30)
    await rig.work()
    assert await rig.lag("letters") == 30


async def test_what_a_stage_yields_early_is_sent_before_it_ends(rig):
    stop, seen = Stop(), threading.Event()

    class Slow(Stage):
        def __call__(self, posts, now):
            yield Routed(ESCALATIONS, make_post("quick"))
            assert seen.wait(60)
            yield Routed(ESCALATIONS, make_post("slow"))

    await rig.send("a")
    working = asyncio.create_task(Worker("risk", Slow, rig.resources.snapshot, rig.bus, stop).run())
    assert [post.text for post in await read_events(rig.bus, ESCALATIONS, 1)] == ["quick"]
    assert await rig.lag() == 1
    seen.set()
    assert [post.text for post in await read_events(rig.bus, ESCALATIONS, 1)] == ["slow"]
    stop.request()
    await working
