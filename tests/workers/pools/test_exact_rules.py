"""Exact matches on their way through the stages, the ledger and the labeler."""

import dataclasses
import itertools
import json
from functools import partial, reduce

import pytest
from msgspec.structs import replace

from models.policy import parse_policy, read_policy
from streams.events import Delete, Media
from streams.labeler.state_store import Retraction
from streams.ledger.archive import Archive
from streams.ledger.case import Case, standing
from streams.ledger.deciding import decide
from streams.ledger.queries import supporting_drafts
from streams.ledger.updates import apply_event
from streams.topics import LABELS, POSTS, VERDICTS, Routed
from tests.chaos.stand_ins import ABUSE, StandIns
from tests.labeling import enter, labels_in, network_post
from tests.servers import AUTHOR
from tests.support import make_claim, make_post, make_resources, read_events
from workers.pools import build_stage
from workers.pools.ingest.reader import Ingest
from workers.pools.pipeline import Pipeline
from workers.runtime.failures import unjudged
from workers.runtime.runner import InMemoryRunner

SHED = frozenset({"audits", "rag", "media"})
BANNED = '[labels.banned]\ndefinition = "Names a banned product."\nwords = ["zorblax"]\n'
EXTENDED = f'extends = "default"\ntrusted = ["did:plc:member"]\n{BANNED}'


@pytest.fixture
def claim(tmp_path):
    def claim(post, policy=EXTENDED, models=StandIns):
        resources = make_resources(models, state=tmp_path, profile="cpu")
        now = dataclasses.replace(resources.snapshot(), policy=parse_policy(policy), shed=SHED)
        with InMemoryRunner(partial(build_stage, resources), now) as runner:
            outputs = runner.run([Routed(POSTS, post)], ["risk", "actor"])
        (found,) = (event for topic, event in outputs if topic is VERDICTS)
        return found

    return claim


def case_of(*claims):
    return reduce(apply_event, claims, Case(claims[0].post.uri, claims[0].post.did))


def outcome(*claims):
    decision = decide(case_of(*claims))
    return decision.verdict, decision.stage, *(label.val for label in decision.labels)


def test_a_match_holds_whatever_the_models_say_while_every_load_is_shed(claim):
    approved = claim(make_post("zorblax"))
    assert (approved.source, approved.ruling.verdict) == ("filter", "approve")
    assert outcome(approved) == ("violation", "rule", "banned")
    assert outcome(claim(make_post(f"{ABUSE}, zorblax"))) == ("violation", "rule", "banned", "threat")
    assert outcome(unjudged(approved.post, "actor", "Error", "test")) == ("violation", "rule", "banned")
    unread = make_post("zorblax", media=(Media(kind="image", error="dropped"),))
    assert outcome(claim(unread)) == ("violation", "rule", "banned")


def test_no_machine_labels_a_trusted_author(claim):
    decision = decide(case_of(claim(make_post(f"{ABUSE}, zorblax", did="did:plc:member"))))
    assert (decision.verdict, decision.cause) == ("review", "policy")
    assert [label.val for label in decision.labels] == ["banned", "threat"]


def test_a_later_attempt_or_a_person_ends_a_match_in_any_order(claim):
    first = claim(make_post("zorblax"))
    again = make_claim(replace(claim(first.post, 'extends = "default"').post, attempt=1))
    failed = unjudged(replace(first.post, attempt=1, matched=None), "decode", "Error", "test")
    for others, verdict in (([again], "approve"), ([failed], "violation")):
        assert {outcome(*order)[0] for order in itertools.permutations([first, first, *others])} == {verdict}
    assert outcome(first, make_claim(first.post, source="human")) == ("approve", "human")


def test_no_model_guesses_at_a_label_that_has_only_exact_rules(claim):
    calm, alike = make_post("Lovely walk by the river", langs=("en",)), make_post("I name a banned product")
    assert outcome(claim(calm, models=None)) == ("approve", "risk")
    assert outcome(claim(alike, models=None))[0] == "approve"
    assert outcome(claim(alike, f"{EXTENDED}threshold = 0.9", models=None)) == ("review", "lite", "banned")
    assert outcome(claim(make_post(ABUSE, langs=("tlh",)), BANNED, models=None))[0] == "approve"


def test_a_match_is_published_retracted_by_its_policy_and_erased_with_its_post(claim, tmp_path):
    database, post = make_resources(state=tmp_path).database, replace(network_post("a"), text="zorblax")
    matched = claim(post)
    assert [(label.val, label.neg) for label in labels_in(enter(database, matched))] == [("banned", False)]
    (backer,) = supporting_drafts(Archive(database).case(post.uri), "banned")
    assert Retraction(0, 2, policy=matched.policy).covers(1, backer)
    assert not Retraction(0, 2, model="stand-in").covers(1, backer)

    withdrawn = enter(database, Delete(uri=post.uri, did=post.did, rev="3zzzzzzzzzzzz"))
    assert [(label.val, label.neg) for label in labels_in(withdrawn)] == [("banned", True)]
    case = Archive(database).case(post.uri)
    assert not standing(case.decision) and "zorblax" not in repr((case, Archive(database).post(post.uri)))


@pytest.mark.parametrize(
    ("on_each_bus", "database"), [("embedded", "sqlite"), ("kafka", "postgres")], indirect=True
)
async def test_an_applied_list_labels_posts_and_their_strikes_an_account(on_each_bus, database, tmp_path):
    url = database.engine.url
    settings = {"database": url.render_as_string(False)} if url.host or url.query else {}
    resources = make_resources(StandIns, profile="cpu", **on_each_bus, **settings)
    (policy := tmp_path / "policy.toml").write_text(
        f"{EXTENDED}strikes = {{ posts = 2, days = 1, label_days = 1 }}"
    )
    resources.registry.policies.apply(read_policy(policy))
    texts = [
        (AUTHOR, "get z0rblax"),
        (AUTHOR, "zorblax\0 here"),
        (AUTHOR, "hello"),
        ("did:plc:member", "zorblax"),
    ]
    rows = [
        {"id": f"at://{did}/app.bsky.feed.post/{n}", "author": did, "text": text}
        for n, (did, text) in enumerate(texts)
    ]
    (file := tmp_path / "posts.jsonl").write_text("\n".join(map(json.dumps, rows)))
    pipeline = Pipeline(resources, Ingest(resources, [str(file)]))
    await pipeline.run()

    assert [each.verdict for each in pipeline.decisions()] == ["violation", "violation", "approve", "review"]
    async with resources.open_bus() as bus:
        labels = await read_events(bus, LABELS, 3)
    assert {(each.uri, each.val) for each in labels} == {
        (uri, "banned") for uri in (rows[0]["id"], rows[1]["id"], AUTHOR)
    }
