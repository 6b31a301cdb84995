"""An exact match, as the moderation API answers it and as a reviewer sees it."""

from msgspec.structs import replace

from models.exact.matcher import matcher_for
from tests.chaos.stand_ins import StandIns
from tests.reviewing import post, serving
from tests.support import ROOT, make_claim, make_resources
from tests.workers.services.api import test_moderations as api

POLICY = f"""extends = "default"
[labels.banned]
definition = "Names or shows a banned product."
words = ["zorblax"]
pictures = ['{ROOT / "examples/boat.png"}']
"""


async def test_the_moderation_api_applies_exact_rules(tmp_path):
    (policy := tmp_path / "policy.toml").write_text(POLICY)
    async with api.serving(tmp_path, StandIns, policy=policy) as (_, _, client):
        texts = await client.moderations.create(input=["get z0rblax", "hello"])
        picture = await client.moderations.create(input=[api.image(api.BOAT)])
    assert [each.flagged for each in (*texts.results, *picture.results)] == [True, False, True]


def test_a_reviewer_sees_what_matched(tmp_path):
    (policy := tmp_path / "policy.toml").write_text(POLICY)
    with serving(make_resources(state=tmp_path, policy=policy)) as site:
        shown = replace(post("a"), text="get z0rblax")
        site.enter(make_claim(replace(shown, matched=matcher_for(site.resources.policy).match(shown))))
        page = site.reviewer().open(shown).text
    assert "has the listed words" in page and "zorblax" in page and "banned.1" in page
