"""A judge and a source are each added by one file, as docs/architecture.md says."""

from contextlib import closing

import pytest

import models.judges
import streams.sources
from models.judges.base import Item
from streams.errors import Misconfigured
from tests.support import build_judge, make_post, make_resources
from workers.pools import actor
from workers.pools.ingest.reader import Ingest
from workers.runtime.shutdown import Stop

JUDGE = """
from streams.events import Justification, Ruling

class Wary:
    name, wants_context, blind_to = "wary", False, ()

    def judge(self, items):
        why = Justification(summary="It might be anything.")
        return [Ruling(verdict="review", cause="unsure", stage="lite", justification=why) for _ in items]

def build(policy, load_model):
    return Wary()
"""
SOURCE = """
from streams.sources.files import Row

def rows(url):
    for word in url.removeprefix("words://").split("/"):
        yield Row(place=url, uri=word, cid=word, text=word)
"""


def add(package, name, text, folder, monkeypatch):
    (folder / f"{name}.py").write_text(text)
    monkeypatch.setattr(package, "__path__", [*package.__path__, str(folder)])


def test_a_judge(tmp_path, monkeypatch):
    add(models.judges, "wary", JUDGE, tmp_path, monkeypatch)
    (ruling,) = build_judge(make_resources(state=tmp_path, judge="wary")).judge([Item(make_post())])
    assert ruling.justification.summary == "It might be anything."
    for mistake, message in (("warry", "choose from classifier"), ("vote", "no function `build`")):
        with pytest.raises(Misconfigured, match=message):
            build_judge(make_resources(state=tmp_path, judge=mistake))


def test_a_judge_is_held_to_the_policys_actions(tmp_path, monkeypatch):
    labelling = JUDGE.replace(
        '"review", cause="unsure"', '"violation", labels=(ScoredLabel(val="self-harm", score=1),)'
    )
    add(
        models.judges,
        "sure",
        labelling.replace("Justification, ", "Justification, ScoredLabel, "),
        tmp_path,
        monkeypatch,
    )
    resources = make_resources(state=tmp_path, judge="sure")
    with closing(actor.build(resources)) as stage:
        [(_, claim)] = stage([make_post()], resources.snapshot())
    assert (claim.ruling.verdict, claim.ruling.cause) == ("review", "policy")


async def test_a_source(tmp_path, monkeypatch):
    add(streams.sources, "words", SOURCE, tmp_path, monkeypatch)
    resources = make_resources(state=tmp_path)
    ingest = Ingest(resources, ["words://one/two"])
    async with resources.open_bus() as bus:
        await ingest.run(bus, Stop())
        assert (list(ingest.revs), (await bus.lag())["risk"]) == (["one", "two"], 2)
