"""The ledger's deciding function."""

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from streams.events import Decision, Delete, Edit, Label, Media
from streams.ledger.case import Case, apply_event, reconcile
from tests.support import fold, make_claim, make_post

URI, DID = "at://did:plc:a/app.bsky.feed.post/1", "did:plc:a"
CIDS = {"1": "first", "3": "second", "5": "first", "7": "third"}  # The third version restores the first.


def version(rev="1", **fields):
    return make_post(CIDS[rev], uri=URI, did=DID, rev=rev, cid=CIDS[rev], **fields)


def edit(rev):
    return Edit(uri=URI, did=DID, rev=rev, cid=CIDS[rev])


def delete(rev):
    return Delete(uri=URI, did=DID, rev=rev)


def play(*events):
    case, published = Case(URI, DID), []
    for event in events:
        case, outputs = reconcile(apply_event(case, event), now=0)
        published += outputs
    return case, published


def labels_of(published):
    return [event for event in published if isinstance(event, Label)]


def standing(*events):
    return {val for _, _, val in fold(labels_of(play(*events)[1]))}


@st.composite
def histories(draw):
    """Events with one claim to a key, and the same events shuffled, with repeats."""
    revs = st.sampled_from(sorted(CIDS))
    sources = st.sampled_from(["failure", "filter", "actor", "human", "trend:a", "trend:b"])
    events = [edit(rev) for rev in draw(st.lists(revs, max_size=2))]
    events += [delete(rev) for rev in draw(st.lists(st.sampled_from("248"), max_size=2))]
    for rev, source, attempt in draw(
        st.lists(st.tuples(revs, sources, st.integers(0, 2)), unique=True, max_size=8)
    ):
        verdict = draw(st.sampled_from(["approve", "violation", "review"]))
        labels = draw(st.lists(st.sampled_from(["rude", "threat", "porn"]), min_size=1, unique=True))
        labels = labels if verdict != "approve" else []
        events.append(make_claim(version(rev, attempt=attempt), *labels, verdict=verdict, source=source))
    repeats = draw(st.lists(st.sampled_from(events), max_size=8)) if events else []
    return events, draw(st.permutations(events + repeats))


@given(histories())
def test_any_order_and_repetition_ends_in_the_same_labels_and_decision(history):
    (one, first), (other, second) = (play(*events) for events in history)
    assert fold(labels_of(first)) == fold(labels_of(second))
    content = [case.decision and replace(case.decision, id="", revision=0) for case in (one, other)]
    assert content[0] == content[1]


@given(histories(), st.randoms())
def test_the_topic_folds_to_the_ledger_however_it_is_delivered(history, random):
    case, published = play(*history[1])
    labels = labels_of(published)
    assert len({(label.val, label.revision) for label in labels}) == len(labels)
    assert len({event.id for event in published}) == len(published)
    delivered = random.sample(labels * 2, len(labels) * 2)
    violation = case.decision and case.decision.verdict == "violation"
    assert fold(delivered) == (
        {(URI, case.cid, label.val) for label in case.decision.labels} if violation else set()
    )


@given(histories())
def test_a_replay_publishes_nothing(history):
    events, replay = history
    assert play(*events, *replay)[1] == play(*events)[1]


def test_the_first_claim_under_a_key_wins_and_a_new_attempt_replaces_it():
    assert standing(make_claim(version(), "rude"), make_claim(version())) == {"rude"}
    assert standing(make_claim(version(), "rude"), make_claim(version(attempt=1), "threat")) == {"threat"}


def test_only_a_violation_yields_labels():
    assert standing(make_claim(version(), "rude", verdict="review")) == set()


def test_a_person_outranks_every_machine_until_the_text_changes():
    cleared = [make_claim(version(), source="human"), make_claim(version(attempt=9), "rude")]
    assert standing(*cleared, make_claim(version(), "porn", source="trend:a")) == set()
    assert standing(*cleared, make_claim(version("3"), "rude")) == {"rude"}
    assert standing(*cleared, make_claim(version("5"), "rude")) == set()


def test_a_trend_adds_its_label_until_it_is_retired():
    both = [make_claim(version(), "rude"), make_claim(version(), "porn", source="trend:a")]
    assert standing(*both) == {"rude", "porn"}
    assert standing(*both, make_claim(version(attempt=1), source="trend:a")) == {"rude"}


def test_a_later_failure_does_not_displace_a_ruling():
    assert standing(
        make_claim(version(), "rude"), make_claim(version(attempt=1), verdict="review", source="failure")
    ) == {"rude"}


def test_a_label_that_survives_an_edit_is_withdrawn_from_the_old_cid_first():
    _, published = play(make_claim(version(), "rude"), make_claim(version("3"), "rude"))
    steps = [(label.cid, label.neg, label.revision) for label in labels_of(published)]
    assert steps == [("first", False, 1), ("first", True, 2), ("second", False, 3)]


def test_a_delete_that_overtakes_the_verdict_leaves_nothing():
    case, published = play(delete("2"), make_claim(version(), "threat"))
    assert (published, case.claims, case.decision) == ([], (), None)


def test_a_post_made_again_after_its_delete_is_judged():
    assert standing(make_claim(version(), "rude"), make_claim(version("5"), "threat"), delete("2")) == {
        "threat"
    }


def test_what_could_not_be_read_is_never_approved_but_may_be_a_violation():
    post = version(media=(Media(kind="video", error="it is cut off"),))
    (decision,) = play(make_claim(post, source="filter"))[1]
    assert isinstance(decision, Decision)
    assert (decision.verdict, decision.cause) == ("review", "unreadable")
    assert [(e.kind, e.text, e.media) for e in decision.justification.evidence] == [
        ("error", "it is cut off", 0)
    ]
    assert standing(make_claim(post, "threat")) == {"threat"}
