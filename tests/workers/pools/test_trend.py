import sqlalchemy as sa
from alembic import command, config

from streams.events import Label
from streams.storage import schema
from streams.storage.database import MIGRATIONS
from streams.topics import TRENDS
from tests.labeling import flag, labels_in, network_post
from tests.support import make_post, make_resources
from workers.pools import trend


def counts(resources, *events):
    found = (
        event for topic, event in trend.build(resources)(events, resources.snapshot()) if topic is TRENDS
    )
    return {(c.window_start[-9:-1], c.kind, c.value): (c.posts, c.authors) for c in found}


def test_counts_survive_a_restart_and_count_a_repeat_once(tmp_path, database):
    resources = make_resources(state=tmp_path)
    resources.database = database
    links = ("https://WWW.Example.com/a", "http://example.com:80/b", "http://[broken", "no link")
    first = make_post("1", seen_at=10, tags=("Cats", "cats"), links=links)
    assert counts(resources, first) == {
        ("00:00:00", "tag", "cats"): (1, 1),
        ("00:00:00", "domain", "example.com"): (1, 1),
    }
    more = [
        make_post(str(at), seen_at=at, tags=("cats",), did=did)
        for at, did in ((20, "a"), (299, "a"), (300, "a"))
    ]
    found = counts(resources, first, *more)
    assert (found["00:00:00", "tag", "cats"], found["00:05:00", "tag", "cats"]) == ((3, 2), (1, 1))


def test_counts_from_before_the_running_totals_carry_on(tmp_path, database):
    resources = make_resources(state=tmp_path)
    resources.database = database
    posts = [make_post(str(n), seen_at=1, tags=("cats",), did=did) for n, did in enumerate("aabbc")]
    counts(resources, *posts[:3])
    with database.write() as connection:
        schema.metadata.drop_all(connection, [schema.counts, schema.counted_authors])
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '0002'"))
        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", str(MIGRATIONS))
        command.upgrade(settings, "0003")
    assert counts(resources, *posts[2:]) == {("00:00:00", "tag", "cats"): (5, 3)}


def test_labels_are_counted_and_negations_are_not(tmp_path):
    common = {
        "id": "",
        "cid": "c",
        "val": "rude",
        "revision": 1,
        "time": "2027-01-02T03:09:00.000Z",
        "decision": "",
    }
    events = [Label(uri=f"at://did:plc:a/post/{n}", neg=n == 2, **common) for n in range(3)]
    assert counts(make_resources(state=tmp_path), *events) == {("03:05:00", "label", "rude"): (2, 1)}


def test_replayed_posts_and_their_labels_are_no_trend(tmp_path):
    resources = make_resources(state=tmp_path)
    post = network_post("old", tags=("cats",), replayed=True)
    labels = labels_in(flag(resources.database, [post], "rude"))
    for events in ([post], labels):
        assert trend.build(resources)(events, resources.snapshot()) == []
