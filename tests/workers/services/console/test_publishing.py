"""What is done in the console reaches a subscriber of the labeler."""

import pytest

from tests.labeling import receive, send, subscribe, verifies
from tests.reviewing import post
from tests.servers import AUTHOR
from tests.support import make_claim
from tests.workers.services.labeler.test_service import FAST, Network
from tests.workers.services.labeler.test_service import Site as Labeler

pytestmark = pytest.mark.slow


@pytest.fixture
def labeler(tmp_path):
    """A labeler that publishes from the console's state."""
    with Network() as network:
        labeler = Labeler(network, state=tmp_path)
        with labeler.serving("--publish", **FAST):
            yield labeler


def test_an_appeal_that_a_reviewer_grants_becomes_a_negation(site, labeler):
    with subscribe(labeler.url, 0) as stream:
        send(site.resources, site.enter(make_claim(one := post("a"), "threat")))
        ((_, label),) = receive(stream, 1)
        assert (
            labeler.report(labeler.token(AUTHOR), one, "Appeal", reason="It is a lyric.").status_code == 200
        )
        reviewer = site.reviewer()
        page = reviewer.get("/next")
        assert "It is a lyric." in page.text
        assert "Nothing is waiting" in reviewer.decide(page).text
        send(site.resources, site.apply())
        ((_, negation),) = receive(stream, 1)
    assert [(each["uri"], each["val"], "neg" in each) for each in (label, negation)] == [
        (one.uri, "threat", False),
        (one.uri, "threat", True),
    ]
    assert verifies(negation, labeler.key.public)


def test_a_taught_label_is_published_once_promoted_and_withdrawn_once_retired(site, labeler):
    wave, reviewer = [each.uri for each in site.wave(6)], site.reviewer()
    with subscribe(labeler.url, 0) as stream:
        page = reviewer.submit(reviewer.get("/trend?id=wave"), "/teach", label="giveaway", example=wave)
        for action, neg in (("promote", False), ("retire", True)):
            page = reviewer.submit(page, f'/head[^"]*action={action}')
            found = {(each["uri"], each["val"], "neg" in each) for _, each in receive(stream, len(wave))}
            assert found == {(uri, "giveaway", neg) for uri in wave}
