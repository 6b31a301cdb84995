"""Builders that many tests share."""

import time
from contextlib import closing
from pathlib import Path

from streams.bus import Position
from streams.events import Claim, Justification, Post, Ruling, ScoredLabel, digest

ROOT = Path(__file__).parent.parent


def make_post(text="hello", **fields):
    uri = f"at://did:plc:author/app.bsky.feed.post/{digest(text)}"
    defaults = {"uri": uri, "cid": digest(text), "did": "did:plc:author", "rev": "1", "seen_at": time.time()}
    return Post(text=text, **{**defaults, **fields})


def make_claim(post, *labels, verdict=None, source="actor"):
    verdict = verdict or ("violation" if labels else "approve")
    ruling = Ruling(
        verdict=verdict,
        cause=("unjudged" if source == "failure" else "unsure") if verdict == "review" else None,
        stage={"filter": "risk", "actor": "lite", "failure": "risk", "human": "human"}.get(source, "trend"),
        score=0.9,
        labels=tuple(ScoredLabel(val=val, score=0.9) for val in labels),
        justification=Justification(summary=f"So says {source} of {post.text}."),
    )
    return Claim(post=post, source=source, ruling=ruling, policy="test")


def make_resources(models=None, **settings):
    """`models` is a subclass of `Models`."""
    from workers.resources import Resources
    from workers.settings import load_settings

    settings = load_settings(**settings)
    return Resources(settings, models and models(settings))


def build_judge(resources):
    from workers.pools import actor

    with closing(actor.build(resources)) as stage:
        return stage.load(resources.snapshot())


def teach_from(resources, label, sources, unlike=(), medium=None, **options):
    """Teach a trend head from archived posts or trends, as `trend teach` does."""
    from workers.offline.few_shot import gather_examples, medium_of_trends, teach_head

    database = resources.database
    posts, others = (gather_examples(database, each, list) for each in (sources, unlike))
    medium = medium or medium_of_trends(database, sources)
    return teach_head(database, resources.registry, label, posts, others, medium=medium, **options)


async def with_sweeper(resources, action, name, **options):
    """Run `sweep`, `promote` or `retire`, as the commands of those names do."""
    from workers.offline.sweep import Sweeper

    async with resources.open_bus() as bus:
        return await getattr(Sweeper(resources.ledger, resources.registry, bus), action)(name, **options)


def fold(labels):
    """What a consumer of the `labels` topic holds, by the documented rule."""
    newest = {(label.uri, label.val): label for label in sorted(labels, key=lambda label: label.revision)}
    return {(label.uri, label.cid, label.val) for label in newest.values() if not label.neg}


async def read_events(bus, topic, count, group="test"):
    """Consume until there are `count` events."""
    events, deadline = [], time.monotonic() + 120
    async with bus.subscribe(group, [topic]) as subscription:
        while len(events) < count:
            assert time.monotonic() < deadline, f"{len(events)} of {count} events came on {topic.name}"
            async with subscription.batch(1000, 0.1) as records:
                events += [topic.decode(record.value) for record in records]
                await commit_all(subscription, records)
    return events


async def commit_all(subscription, records, note=""):
    if records:
        await subscription.commit({record.partition: Position(record.offset + 1, note) for record in records})
