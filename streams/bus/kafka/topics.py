"""Creates the Kafka topics that are missing."""

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from streams.errors import Misconfigured
from streams.times import DAY_S
from streams.topics import MAX_MESSAGE_BYTES, TOPICS, Topic


def topic_config(topic: Topic) -> dict[str, object]:
    return {
        "cleanup.policy": "delete",
        "retention.ms": topic.retention_days * DAY_S * 1000,
        "segment.ms": DAY_S * 1000,  # Retention removes only closed segments.
        "max.message.bytes": MAX_MESSAGE_BYTES,
    }


async def create_topics(admin: AIOKafkaAdminClient, prefix: str) -> None:
    existing = set(await admin.list_topics())
    missing = [topic for topic in TOPICS.values() if prefix + topic.name not in existing]
    if not missing:
        return
    replicas = min(3, len((await admin.describe_cluster())["brokers"]))
    in_sync = {"min.insync.replicas": max(1, replicas - 1)}
    requests = []
    for topic in missing:
        config = {name: str(value) for name, value in (topic_config(topic) | in_sync).items()}
        requests.append(NewTopic(prefix + topic.name, topic.partitions, replicas, None, config))
    response = await admin.create_topics(requests)
    for name, code, *message in response.topic_errors:
        if code not in (errors.NoError.errno, errors.TopicAlreadyExistsError.errno):
            raise Misconfigured(f"Kafka would not create {name}: {errors.for_code(code).message} {message}")
