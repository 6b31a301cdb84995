"""What the labeler and the monitor tell Prometheus and the probes."""

import asyncio

from prometheus_client import REGISTRY
from prometheus_client.parser import text_string_to_metric_families

from streams.errors import Unavailable
from streams.labeler import state_store
from tests.labeling import HTTP, LABELER, flag, network_post, send
from tests.processes import Skysieve
from tests.servers import Pds
from tests.services import free_port
from tests.support import make_resources
from workers.admin.status import bottleneck
from workers.registry.shedding import set_shed
from workers.runtime import monitor as service
from workers.runtime.shutdown import Stop
from workers.runtime.stats import PoolStats
from workers.services.labeler import account


def scrape(port):
    families = text_string_to_metric_families(HTTP.get(f"http://127.0.0.1:{port}/metrics").text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def test_the_labeler_shows_its_budget_backlog_breaker_and_what_it_published(tmp_path):
    resources, port = make_resources(state=tmp_path), free_port()
    account.init(resources.settings, LABELER)
    expected = {
        ("skysieve_labeler_mode", "own"): 1,
        ("skysieve_labels_published_total",): 2,
        ("skysieve_label_budget_used_ratio", "hour"): 0.02,
        ("skysieve_labels_waiting", "rude"): 3,
        ("skysieve_breaker_holding", "rude"): 1,
        ("skysieve_ready", "publisher"): 1,
    }
    settings = {"state": tmp_path, "monitor": port, "labels_per_hour": 100, "allow_loopback": True}
    with (
        Pds() as pds,
        Skysieve("labeler", "serve", "--publish", "--port", 0, plc_url=pds.url, **settings) as server,
    ):
        server.until(lambda: "serving labels" in server.stderr)
        with state_store.changing(resources.database, state_store.State) as (_, state):
            state.holds = {"rude": 0}
        send(resources, flag(resources.database, map(network_post, "ab"), "threat"))
        send(resources, flag(resources.database, map(network_post, "cde"), "rude"))
        server.until(lambda: expected.items() <= scrape(port).items(), 120)
        assert HTTP.get(f"http://127.0.0.1:{port}/readyz").status_code == 200
        server.interrupt()
    assert "The breaker holds: rude" in Skysieve("status", state=tmp_path).finish().stdout


async def test_an_idle_pool_is_not_ready_while_its_bus_is_away_and_gauges_fall_back(tmp_path, monkeypatch):
    class Bus:
        away = True

        async def lag(self, readers):
            if self.away:
                raise Unavailable("Kafka: no answer")
            return dict.fromkeys(readers, 7)

    async def until(condition):
        async with asyncio.timeout(60):
            while not condition():
                await asyncio.sleep(0.02)

    def readiness():
        return HTTP.get(f"http://127.0.0.1:{port}/readyz").text.strip()

    def shed():
        return REGISTRY.get_sample_value("skysieve_shed", {"load": "rag"})

    monkeypatch.setattr(service, "BEAT_EVERY_S", 0.05)
    monkeypatch.setattr(service, "MEASURE_EVERY_S", 0.05)
    port, bus, stop = free_port(), Bus(), Stop()
    resources = make_resources(state=tmp_path, monitor=str(port))
    set_shed(resources.kv, ["rag"], shed=True)
    with resources.monitor() as monitor:
        monitor.stats = [PoolStats("letters")]
        monitor.stats[0].progress()
        reporting = asyncio.create_task(monitor.report(bus, stop))
        await until(lambda: readiness() == "Kafka: no answer")
        bus.away = False
        await until(lambda: readiness() == "ok" and shed() == 1)
        assert scrape(port)["skysieve_lag_events", "letters"] == 7
        set_shed(resources.kv, ["rag"], shed=False)
        await until(lambda: shed() == 0)
        stop.request()
        await reporting


def test_deferred_media_does_not_hide_the_bottleneck():
    ages = {"decode": 900, "actor": 60, "risk": 1}
    ages["backlog"] = 10**6
    assert (bottleneck(ages, []), bottleneck(ages, ["media"])) == ("decode", "actor")
    assert bottleneck({"risk": 1, "retry": 8}, []) is None
