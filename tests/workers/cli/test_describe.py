from msgspec.structs import replace

from models.judges.ruling import build_ruling
from models.policy import load_policy
from streams.events import Media
from streams.ledger.drafts import draft_of
from tests.support import make_claim, make_post
from workers.cli.describe import describe


def test_an_unreadable_post_gives_its_cause_once():
    post = make_post(media=(Media(kind="image", error="the file is empty"),))
    found = {
        "summary": "Part of the post could not be read.",
        "evidence": post.errors(),
        "cause": "unreadable",
    }
    ruling = build_ruling(load_policy(), [], stage="lite", score=0, **found)
    decision = draft_of(replace(make_claim(post), ruling=ruling), by_machine=True)
    assert decision.justification.evidence == tuple(post.errors())
    printed = describe(decision).plain
    assert printed.count("the file is empty") == printed.count("could not be read") == 1
