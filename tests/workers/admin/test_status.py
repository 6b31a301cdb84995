"""What `status` and the console's health page call a problem."""

import time

import pytest
from msgspec.structs import replace

from streams.labeler import state_store
from streams.storage import health
from streams.topics import READERS
from tests.labeling import flag, network_post
from tests.support import make_resources
from workers.admin.status import gather_status, problems
from workers.runtime.stats import PoolStats

WELL = {name: health.ReplicaHeartbeat(name, True, 0, {}, None, None) for name in ("ingest", *READERS)}


async def status_of(resources, beats, sent=()):
    async with resources.open_bus() as bus:
        await bus.send(sent)
        health.write_health(resources.database, "all", list(beats), [])
        return await gather_status(resources.database, resources.settings, bus)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, []),
        ({"retry": None}, []),
        (dict.fromkeys(WELL), ["No pool is running."]),
        ({"ledger": None}, ["No replica is running of: ledger."]),
        ({"risk": None, "actor": None}, ["No replica is running of: risk, actor."]),
        ({"actor": {"ready": False}}, ["actor is starting, or waiting for a dependency."]),
        ({"ledger": {"silent_s": 180}}, ["A replica of ledger has made no progress for 3 min."]),
        ({"ingest": {"delay_s": 7200}}, ["The firehose is 2 h late."]),
    ],
)
async def test_an_empty_backlog_does_not_make_a_pipeline_well(tmp_path, changes, expected):
    running = {name: {} for name in WELL} | changes
    beats = [replace(WELL[name], **change) for name, change in running.items() if change is not None]
    assert (await status_of(make_resources(state=tmp_path), beats)).problems == expected


async def test_every_pool_that_is_behind_is_named_and_so_are_late_labels(tmp_path):
    status = await status_of(make_resources(state=tmp_path), WELL.values())
    for pool in status.pools:
        pool.oldest_s = {"risk": 30, "ledger": 600, "backlog": 9000}.get(pool.name)
    assert list(problems(status, list(WELL.values()), label_wait_s=7200)) == [
        "risk is behind: its oldest event has waited 30 s.",
        "ledger is behind: its oldest event has waited 10 min.",
        "A label has waited 2 h to be published.",
    ]


def test_a_heartbeat_tells_of_a_loop_that_is_stuck():
    stats = PoolStats("ledger")
    stats.progressed_at = time.monotonic() - 180
    assert stats.heartbeat().silent_s >= 180


async def test_a_labeler_that_has_published_has_its_lag_shown_and_is_missed(on_each_bus):
    resources = make_resources(**on_each_bus)
    status = await status_of(resources, WELL.values(), flag(resources.database, [network_post("a")], "rude"))
    assert "labeler" not in [pool.name for pool in status.pools]
    state_store.write(resources.database, state_store.State(publisher="did:plc:labeler"))
    status = await status_of(resources, WELL.values())
    labeler = status.pools[-1]
    assert (labeler.name, labeler.lag) == ("labeler", 2) and labeler.oldest_s is not None
    assert "No replica is running of: labeler." in status.problems
