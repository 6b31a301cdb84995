"""Events that a Kafka topic will not take."""

import uuid

import pytest
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from streams.bus.kafka.topics import topic_config
from streams.bus.oversized import TOO_LARGE, shrink
from streams.events import DeadLetter, Evidence, Media
from streams.topics import DEAD_LETTERS, JUSTIFICATIONS, POSTS, TOPICS, VERDICTS
from tests.labeling import decoded, flag
from tests.support import make_claim, make_post, make_resources, read_events

WORDY = Media(kind="video", caption="x" * 500_000, words=(Evidence(kind="ocr", text="y" * 2000),) * 500)


def test_topics_ask_for_no_more_than_managed_kafka_allows():
    assert max(topic_config(topic)["max.message.bytes"] for topic in TOPICS.values()) <= 8_388_608


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_what_is_cut_down_still_decodes_and_is_never_approved(database):
    post = make_post("z" * 900_000, media=(WORDY,) * 2, embedding=b"e" * 768)
    letter = DeadLetter(pool="risk", topic="posts", key="k", payload=b"p" * 900_000, cause="Bad", at=0)
    (published,) = flag(database, [post])
    messages = [
        POSTS.message(post),
        VERDICTS.message(make_claim(post)),
        DEAD_LETTERS.message(letter),
        published,
    ]
    small = [shrink(message, 100_000) for message in messages]
    assert all(len(message.value) < 100_000 for message in small)
    cut, claim, letter, decision = decoded(small)
    assert (cut.uri, cut.embedding, cut.error, claim.post.error) == (
        post.uri,
        post.embedding,
        *[TOO_LARGE] * 2,
    )
    assert (letter.cause, letter.payload) == ("Bad", b"")
    assert decision.id == JUSTIFICATIONS.decode(published.value).id


async def test_a_record_that_the_broker_refuses_does_not_block_its_partition(kafka, tmp_path):
    prefix, admin = f"{uuid.uuid4().hex[:8]}.", AIOKafkaAdminClient(bootstrap_servers=kafka)
    await admin.start()
    await admin.create_topics([NewTopic(prefix + POSTS.name, 1, 1)])  # With Kafka's default limit of 1 MB.
    await admin.close()
    posts = [make_post(text) for text in ("first", "y" * 600_000, "x" * 2_000_000, "last")]
    async with make_resources(state=tmp_path, kafka=kafka, kafka_prefix=prefix).open_bus() as bus:
        await bus.send([POSTS.message(post) for post in posts])
        arrived = await read_events(bus, POSTS, (await bus.lag())["risk"])
    assert {post.uri: post.error for post in arrived} == {
        post.uri: TOO_LARGE if post is posts[2] else None for post in posts
    }
