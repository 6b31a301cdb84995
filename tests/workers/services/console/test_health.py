"""The health page, also while the bus or the database is down."""

from contextlib import ExitStack

import pytest

from streams.labeler import state_store
from streams.storage import health
from tests.reviewing import serving, text_of
from tests.services import kafka_broker, postgres_server, wait_until
from tests.support import make_resources
from workers.pools.pipeline import POOLS
from workers.services.console.health import plot

WELL = "Every pool is running, and none is behind"


def page_with(site, reviewer, words):
    """The page once it says so. Meanwhile every pool reports that it is well."""

    def page():
        beats = [health.ReplicaHeartbeat(pool, True, 0, {}, None, None) for pool in POOLS]
        health.write_health(site.resources.database, "all", beats, [])
        return words in (text := text_of(reviewer.get("/health"))) and text

    return wait_until(page)


def test_a_plot_keeps_its_peaks_and_its_gaps():
    drawn = plot([(0, 0), (50, 10), (50.1, 160), (75, None), (100, 100)], 0, 100)
    assert drawn == ("M0.0,100.0h0L50.0,20.0M100.0,50.0h0", 200, 100)
    assert plot([], 0, 100) == ("", 1, None)


@pytest.mark.slow
def test_it_shows_the_problems_of_status_and_then_is_not_green(site):
    page_with(site, reviewer := site.reviewer(), "Sampled")  # The first sample has no labeler.
    state_store.write(site.resources.database, state_store.State("did:plc:labeler", holds={"rude": 1}))
    page = page_with(site, reviewer, "The breaker holds: rude")
    assert "No replica is running of: labeler" in page and WELL not in page


@pytest.mark.slow
def test_it_says_that_kafka_is_down(tmp_path):
    with ExitStack() as broker:
        address = broker.enter_context(kafka_broker(tmp_path / "kafka"))
        with serving(make_resources(state=tmp_path, kafka=address)) as site:
            reviewer = site.reviewer()
            page_with(site, reviewer, WELL)
            broker.close()
            assert WELL not in page_with(site, reviewer, "The pipeline cannot be read")


@pytest.mark.slow
def test_it_says_that_postgresql_is_down_but_only_to_those_who_were_logged_in(tmp_path):
    with ExitStack() as server:
        url = server.enter_context(postgres_server())
        with serving(make_resources(state=tmp_path, database=f"{url}/postgres")) as site:
            reviewer, gone = site.reviewer(), site.reviewer("gone")
            cookies = dict(gone.cookies)
            gone.submit(gone.get("/"), "/logout")
            gone.cookies = cookies
            page_with(site, reviewer, WELL)
            server.close()
            wait_until(lambda: "cannot be read: database" in reviewer.get("/health").text)
            page = reviewer.get("/health")
            assert WELL not in page.text and "from the last sample" in page.text
            refused = reviewer.get("/"), gone.get("/health"), site.visitor().get("/health")
            assert [each.status_code for each in refused] == [503] * 3
