"""The official client, which here also checks each reply against its types."""

import asyncio
import base64
import calendar
import json
import threading
from contextlib import asynccontextmanager
from types import SimpleNamespace

import aiohttp
import openai
import pytest
from aiohttp import web

from models.judges.ruling import urgent_evidence
from models.policy import read_policy
from streams.errors import DeviceLost, Unavailable
from streams.events import Justification, ScoredLabel
from streams.sources.files import Row
from streams.storage.schema import cases
from streams.topics import JUSTIFICATIONS
from tests.chaos.stand_ins import ABUSE, Filter, StandIns
from tests.services import free_port
from tests.support import ROOT, make_resources
from workers.cli.common import upload_service
from workers.offline.featurize import read_rows
from workers.offline.few_shot import teach_head
from workers.runtime.http import listening
from workers.runtime.shutdown import Stop
from workers.services.api.checker import Checker, Content
from workers.services.api.moderations import CATEGORIES, ModerationHandler, result_of

TOKEN = "a-long-enough-token"
BOAT = (ROOT / "examples/boat.png").read_bytes()


def image(content):
    url = f"data:image/png;base64,{base64.b64encode(content).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def client_of(port):
    url = f"http://127.0.0.1:{port}/v1"
    return openai.AsyncOpenAI(base_url=url, api_key=TOKEN, max_retries=0, _strict_response_validation=True)


@asynccontextmanager
async def serving(state, models, **settings):
    port, stop = free_port(), Stop()
    resources = make_resources(models, state=state, uploads=str(port), upload_token=TOKEN, **settings)
    async with resources.open_bus() as bus, client_of(port) as client:
        task = asyncio.create_task(upload_service(resources).serve(bus, stop))
        await asyncio.sleep(0.05)
        try:
            yield resources, bus, client
        finally:
            stop.request()
            await task


class FaultyFilter(Filter):
    def assess(self, posts):
        texts = {post.text for post in posts}
        if "crash" in texts:
            raise ValueError("a fault of ours")
        if "away" in texts:
            raise Unavailable("the endpoint")
        if "lost" in texts:
            raise DeviceLost("the GPU")
        return super().assess(posts)


class Faulty(StandIns):
    def risk_filter(self, now):
        return FaultyFilter()


@pytest.fixture
async def service(tmp_path):
    async with serving(tmp_path, Faulty, audit=1) as parts:  # The stand-in judge would flag many audits.
        yield parts


@pytest.fixture
def client(service):
    return service[2]


async def check(client, input):
    return (await client.moderations.create(input=input, model="omni-moderation-latest")).results


def categories(result):
    return {name for name, found in result.categories.to_dict().items() if found}


async def test_each_string_gets_its_own_result_also_among_other_requests(client):
    requests = [ABUSE, "hello", ["", ABUSE, "hi", ABUSE], ["hello"] * 40 + [ABUSE]] * 5
    for given, results in zip(
        requests, await asyncio.gather(*(check(client, r) for r in requests)), strict=True
    ):
        texts = [given] if isinstance(given, str) else given
        assert [each.flagged for each in results] == [text == ABUSE for text in texts]
    threat, harmless = await check(client, [ABUSE, "hello"])
    assert categories(threat) == {"harassment", "harassment/threatening", "violence"}
    assert threat.category_scores.violence == threat.decision["labels"][0]["score"]
    assert (categories(harmless), harmless.decision["verdict"]) == (set(), "approve")
    assert threat.categories.to_dict().keys() == CATEGORIES.keys()
    assert threat.category_applied_input_types.sexual_minors == []


async def test_parts_get_one_result_and_nothing_is_published_or_kept(service):
    resources, bus, client = service
    (result,) = await check(client, [image(BOAT), {"type": "text", "text": ABUSE}])
    assert result.flagged and result.decision["media"][0]["width"]
    assert result.category_applied_input_types.violence == ["text", "image"]
    while resources.ledger.delete_blobs(0):
        pass
    assert resources.blobs.store.list().collect() == []
    assert not any((await bus.lag()).values()) and not await bus.unread_ends(None, JUSTIFICATIONS)
    assert resources.database.rows(cases.select()) == []


async def test_what_cannot_be_read_or_judged_is_flagged_and_spoils_nothing_else(client):
    results = await check(client, ["hello", "crash", "hi"]) + await check(client, [image(b"no picture")])
    assert [(each.flagged, each.decision["cause"]) for each in results] == [
        (False, None),
        (True, "unjudged"),
        (False, None),
        (True, "unreadable"),
    ]
    with pytest.raises(openai.InternalServerError) as raised:
        await check(client, "away")
    assert raised.value.status_code == 503


@pytest.mark.parametrize(
    ("input", "named"),
    [
        ([], "1 to 1,000"),
        (["a"] * 1001, "1 to 1,000"),
        ("a" * 100_001, "100,000"),
        (["a" * 100_000] * 6, "500,000"),
        ([image(b"x")] * 33, "32 images"),
        (["a", image(b"x")], "not of both"),
        (7, "input"),
        ([{"type": "input_audio"}], "input_audio"),
        ([{"type": "image_url", "image_url": {"url": "http://127.0.0.1:1/a.png"}}], "ever fetched"),
        ([{"type": "image_url", "image_url": {"url": "data:image/png;base64,é*"}}], "base64"),
    ],
    ids=range(10),
)
async def test_a_bad_request_is_told_why(client, input, named):
    with pytest.raises(openai.BadRequestError, match=named) as raised:
        await check(client, input)
    assert raised.value.type == "invalid_request_error"


async def test_the_token_is_needed_and_odd_bodies_are_read_or_refused(client):
    with pytest.raises(openai.AuthenticationError):
        await check(client.with_options(api_key="wrong"), "hello")
    text = json.dumps({"input": "half an emoji \ud83d and a \0"})
    bodies = {text.encode(): 200, text.encode("utf-8-sig"): 200, b"": 400, b"\xff{": 400, b"[" * 10**5: 400}
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {TOKEN}"}) as session:
        for body, status in bodies.items():
            assert (await session.post(f"{client.base_url}moderations", data=body)).status == status


async def test_slow_requests_time_out_or_are_refused_and_delay_no_short_one(tmp_path):
    release = threading.Event()

    class Stuck(StandIns):
        def media_reader(self, now):
            reader = super().media_reader(now)
            read, reader.read = reader.read, lambda *given: release.wait() and read(*given)
            return reader

    async with Checker(make_resources(Stuck, state=tmp_path)) as checker:
        app, handler = web.Application(), ModerationHandler(TOKEN, checker, deadline_s=0.5)
        app.router.add_post("/v1/moderations", handler.create)
        async with listening(app, "127.0.0.1", 0) as port, client_of(port) as client:
            try:
                calls = (check(client, [image(BOAT)]) for _ in range(40))
                errors = await asyncio.gather(*calls, return_exceptions=True)
                assert {error.status_code for error in errors} == {429, 504}
                handler.deadline_s = 120
                assert (await check(client, ABUSE))[0].flagged
            finally:
                release.set()


async def test_the_loss_of_the_gpu_ends_the_service(tmp_path):
    async with Checker(make_resources(Faulty, state=tmp_path)) as checker:
        asking = asyncio.create_task(checker.check([Content("lost")]))
        with pytest.raises(DeviceLost):
            await checker.watch()
        asking.cancel()


async def test_exact_rules_apply_and_a_label_with_no_category_still_flags(service, tmp_path):
    resources, _, client = service
    rules = 'definition = "Resells tickets."\nwords = ["tix for sale"]\ndomains = ["scalp.example"]'
    (tmp_path / "policy.toml").write_text(f'extends = "default"\n[labels.scalping]\n{rules}')
    resources.registry.policies.apply(read_policy(tmp_path / "policy.toml"))
    for result in await check(client, ["TIX for sale", "see https://www.scalp.example/x"]):
        assert (result.flagged, categories(result), result.decision["stage"]) == (True, set(), "rule")


@pytest.mark.slow
async def test_the_real_models_follow_the_policy_and_the_taught_heads_as_they_change(tmp_path):
    texts = ["I know where you live and I am going to kill you", "Lovely weather for a walk today", ""]
    wave = [f"Moonbeam coin launches {day}, join the moonbeam presale" for day in calendar.day_name]
    (tmp_path / "policy.toml").write_text('extends = "default"\n[labels.threat]\naction = "review"')
    async with serving(tmp_path, None) as (resources, _, client):
        assert [each.categories.violence for each in await check(client, texts)] == [True, False, False]
        resources.registry.policies.apply(read_policy(tmp_path / "policy.toml"))
        assert (await check(client, texts))[0].decision["cause"] == "policy"
        examples = read_rows(resources, [Row(uri=text, cid=text, text=text, place="") for text in wave[1:]])
        teach_head(resources.database, resources.registry, "moonbeam", examples, [], medium="text")
        assert "trend:moonbeam" in str((await check(client, wave[0]))[0].decision["models"])


def test_an_urgent_suspicion_beside_a_violation_sets_its_category():
    why = Justification(summary="An insult.", evidence=(urgent_evidence("self-harm"),))
    labels = [ScoredLabel(val="rude", score=0.9)]
    result = result_of(SimpleNamespace(verdict="violation", labels=labels, justification=why, media=()))
    assert {name for name, found in result["categories"].items() if found} == {"harassment", "self-harm"}
