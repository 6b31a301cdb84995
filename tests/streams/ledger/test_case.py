"""The ledger's deciding function."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from streams.events import Decision, Delete, Edit, Evidence, ExactMatch, Label, Media
from streams.ledger.case import EARLIEST_REV, Case
from streams.ledger.revisions import reconcile
from streams.ledger.updates import VERSIONS_KEPT, apply_event
from streams.revs import local_rev
from tests.labeling import urgent
from tests.support import fold, make_claim, make_post

URI, DID = "at://did:plc:a/app.bsky.feed.post/1", "did:plc:a"
ROW = "a-row-of-a-file"
CIDS = {"3": "first", "4": "second", "6": "first", "7": "third"}  # The third version restores the first.


def version(rev="3", **fields):
    return make_post(CIDS[rev], uri=URI, did=DID, rev=rev, cid=CIDS[rev], **fields)


def edit(rev):
    return Edit(uri=URI, did=DID, rev=rev, cid=CIDS[rev])


def delete(rev):
    return Delete(uri=URI, did=DID, rev=rev)


def ruling(post, *labels, at=1):
    return replace(make_claim(post, *labels, source="human"), ruled_at_ms=at)


def with_evidence(claim, **evidence):
    why = replace(claim.ruling.justification, evidence=(Evidence(**evidence),))
    return replace(claim, ruling=replace(claim.ruling, justification=why))


def play(*events, uri=URI):
    case, published = Case(uri, DID), []
    for event in events:
        event = replace(event, post=replace(event.post, uri=uri)) if hasattr(event, "post") else event
        case, outputs = reconcile(apply_event(case, event), now=0)
        published += outputs
    return case, published


def labels_of(published):
    return [event for event in published if isinstance(event, Label)]


def standing(*events, uri=URI):
    return {val for _, _, val in fold(labels_of(play(*events, uri=uri)[1]))}


uris = st.sampled_from([URI, ROW])


@st.composite
def histories(draw):
    """Events with one claim to a key, and the same events shuffled, with repeats."""
    revs = st.sampled_from(sorted(CIDS))
    sources = st.sampled_from(["failure", "filter", "actor", "human", "trend:a", "trend:b"])
    events = [edit(rev) for rev in draw(st.lists(revs, max_size=2))]
    events += [delete(rev) for rev in draw(st.lists(st.sampled_from("258"), max_size=2))]
    for rev, source, attempt in draw(
        st.lists(st.tuples(revs, sources, st.integers(0, 2)), unique=True, max_size=8)
    ):
        verdict = draw(st.sampled_from(["approve", "violation", "review"]))
        labels = draw(st.lists(st.sampled_from(["rude", "threat", "porn"]), min_size=1, unique=True))
        labels = labels if verdict != "approve" else []
        post = version(rev, attempt=attempt, error=draw(st.sampled_from([None, "it is cut off"])))
        if source == "human" and attempt == 2 and rev != "6":  # Made before the ledger knew the version.
            post = replace(post, rev=EARLIEST_REV)
        events.append(make_claim(post, *labels, verdict=verdict, source=source))
    repeats = draw(st.lists(st.sampled_from(events), max_size=8)) if events else []
    return events, draw(st.permutations(events + repeats))


@given(histories(), uris)
def test_any_order_and_repetition_ends_in_the_same_labels_and_decision(history, uri):
    one, other = (play(*events, uri=uri)[0] for events in history)
    assert standing(*history[0], uri=uri) == standing(*history[1], uri=uri)
    content = [case.decision and replace(case.decision, id="", revision=0) for case in (one, other)]
    assert content[0] == content[1]


@given(histories(), uris, st.randoms())
def test_the_topic_folds_to_the_ledger_however_it_is_delivered(history, uri, random):
    case, published = play(*history[1], uri=uri)
    labels = labels_of(published)
    assert len({(label.val, label.revision) for label in labels}) == len(labels)
    assert len({event.id for event in published}) == len(published)
    applied = {}
    for label in labels:  # A negation names the version that its label was put on.
        assert applied.pop(label.val, None) == (label.cid if label.neg else None)
        applied |= {} if label.neg else {label.val: label.cid}
    delivered = random.sample(labels * 2, len(labels) * 2)
    assert fold(delivered) == {(uri, cid, val) for val, cid in applied.items()}
    violation = case.decision and case.decision.verdict == "violation"
    assert applied.keys() == {label.val for label in (case.decision.labels if violation else ())}


@given(histories(), uris)
def test_a_replay_publishes_nothing(history, uri):
    events, replay = history
    assert play(*events, *replay, uri=uri)[1] == play(*events, uri=uri)[1]


@given(st.lists(st.sets(st.sampled_from(["rude", "threat", "porn"])), min_size=1, max_size=40), st.randoms())
def test_a_label_that_any_version_earned_stands_with_its_evidence_until_a_ruling_or_delete(earned, random):
    posts = [make_post(f"words {n}", uri=URI, did=DID, rev=f"3{n:02}") for n in range(len(earned))]
    events = [Edit(uri=URI, did=DID, rev=post.rev, cid=post.cid) for post in posts[1:]]
    for post, labels in zip(posts, earned, strict=True):
        events.append(with_evidence(make_claim(post, *sorted(labels)), kind="text", text=post.text))
    events = random.sample(events * 2, len(events) * 2)

    case, published = play(*events)
    assert standing(*events) == set().union(*earned)
    assert not any(label.neg for label in labels_of(published))
    quoted = [int(evidence.text.split()[1]) for evidence in case.decision.justification.evidence]
    assert set().union(*(earned[n] for n in quoted)) == set().union(*earned)
    assert len(case.claims) <= VERSIONS_KEPT + 4

    for end in (ruling(posts[-1]), delete("4")):
        at = random.randrange(len(events))
        assert standing(*events[:at], end, *events[at:]) == set()


def test_a_harmless_edit_publishes_nothing_and_ends_no_review():
    for verdict in ("violation", "review"):
        first = make_claim(version(), "rude", verdict=verdict)
        assert play(first, edit("4"), make_claim(version("4")))[1] == play(first)[1]


def test_a_ruling_settles_earlier_versions_but_not_later_ones():
    claims = [make_claim(version(rev), val) for rev, val in (("3", "rude"), ("4", "porn"), ("7", "threat"))]
    assert standing(*claims, ruling(version("4"))) == {"threat"}
    assert standing(*claims[:2], ruling(version("4"), "rude"), make_claim(version("7"))) == {"rude"}


def test_a_post_stays_urgent_when_a_trend_or_another_version_outranks_its_review():
    doubt = with_evidence(make_claim(version(), "self-harm", verdict="review"), kind="urgent", text="Help.")
    for other in (make_claim(version(), "spam", source="trend:a"), make_claim(version("4"), "spam")):
        decision = play(doubt, other)[0].decision
        assert (decision.urgent, [label.val for label in decision.labels]) == (True, ["spam"])


def test_rulings_and_trend_claims_are_ordered_by_their_own_fields_or_as_they_were_once_stored():
    post, stored = version(attempt=99), make_claim(version(attempt=5), "porn", source="human")
    assert standing(ruling(post, "rude", at=6), stored, ruling(post, at=4)) == {"rude"}
    match = replace(make_claim(post, "spam", source="trend:a"), head_revision=1)
    withdrawal = replace(make_claim(version(), source="trend:a"), head_revision=2)
    assert standing(make_claim(post), withdrawal, match) == set()


def test_the_first_claim_under_a_key_wins_and_a_new_attempt_replaces_it():
    assert standing(make_claim(version(), "rude"), make_claim(version())) == {"rude"}
    assert standing(make_claim(version(), "rude"), make_claim(version(attempt=1), "threat")) == {"threat"}


def test_an_exact_match_names_only_the_models_whose_output_rules_read():
    video = Media(kind="video", models={"captioner": "a", "frames": "b", "ocr": "c"})
    match = ExactMatch(ruling=make_claim(version(), "spam").ruling, policy="1")
    case, _ = play(make_claim(version(media=(video,), models={"risk": "d"}, matched=match)))
    assert case.decision.models == {"ocr": "c"}


def test_only_a_violation_yields_labels():
    assert standing(make_claim(version(), "rude", verdict="review")) == set()


def test_a_person_outranks_every_machine_until_the_text_changes():
    cleared = [make_claim(version(), source="human"), make_claim(version(attempt=9), "rude")]
    assert standing(*cleared, make_claim(version(), "porn", source="trend:a")) == set()
    assert standing(*cleared, make_claim(version("4"), "rude")) == {"rude"}
    assert standing(*cleared, make_claim(version("6"), "rude")) == set()


def test_a_trend_adds_its_label_until_it_is_retired():
    both = [make_claim(version(), "rude"), make_claim(version(), "porn", source="trend:a")]
    assert standing(*both) == {"rude", "porn"}
    assert standing(*both, make_claim(version(attempt=1), source="trend:a")) == {"rude"}


def test_a_later_failure_does_not_displace_a_ruling():
    assert standing(
        make_claim(version(), "rude"), make_claim(version(attempt=1), verdict="review", source="failure")
    ) == {"rude"}


def partly_read(attempt, **fields):
    return version(attempt=attempt, media=(Media(kind="video", error="it is cut off"),), **fields)


@pytest.mark.parametrize(
    "claims",
    [
        [make_claim(version()), urgent(partly_read(1))],
        [make_claim(version(), "rude"), urgent(partly_read(1))],
        [urgent(version()), make_claim(partly_read(1), "rude")],
        [urgent(partly_read(0)), make_claim(partly_read(1))],
        [urgent(partly_read(0)), make_claim(version(attempt=1), verdict="review", source="failure")],
        [urgent(partly_read(0)), *(make_claim(partly_read(n), "rude", verdict="review") for n in (1, 2))],
    ],
)
def test_only_a_complete_judgement_ends_an_urgent_finding(claims):
    for order in (claims, claims[::-1]):
        assert play(*order)[0].decision.urgent
        assert play(*order, make_claim(version(attempt=9)))[0].decision.verdict == "approve"


def test_a_partial_reading_adds_to_what_was_found_and_takes_nothing_away():
    suspicion = make_claim(partly_read(1), "threat", verdict="review")
    decision = play(make_claim(version()), suspicion)[0].decision
    assert (decision.verdict, [label.val for label in decision.labels]) == ("review", ["threat"])

    match = ExactMatch(ruling=make_claim(version(), "spam").ruling, policy="1")
    claims = make_claim(version(matched=match), "porn"), make_claim(partly_read(1), "rude")
    assert standing(*claims) == {"spam", "porn", "rude"}
    assert standing(*claims, make_claim(version(attempt=2), "rude")) == {"rude"}


def test_many_edits_push_out_no_finding_that_outlasted_a_partial_reading():
    posts = [make_post(f"words {n}", uri=URI, did=DID, rev=f"3{n:02}") for n in range(2 * VERSIONS_KEPT)]
    again = [make_claim(replace(post, attempt=1, error="it is cut off")) for post in posts]
    assert standing(make_claim(posts[1], "rude"), *again) == {"rude"}


def test_a_rows_label_that_survives_an_edit_is_withdrawn_from_the_old_cid_first():
    _, published = play(make_claim(version(), "rude"), make_claim(version("4"), "rude"), uri=ROW)
    steps = [(label.cid, label.neg, label.revision) for label in labels_of(published)]
    assert steps == [("first", False, 1), ("first", True, 2), ("second", False, 3)]


def test_an_edit_of_a_row_withdraws_its_label_even_if_its_id_is_a_network_uri():
    rows = [replace(version(rev), rev=local_rev()) for rev in "34"]
    assert standing(make_claim(rows[0], "rude"), make_claim(rows[1])) == set()


def test_a_delete_that_overtakes_the_verdict_leaves_nothing():
    case, published = play(delete("5"), make_claim(version(), "threat"))
    assert (published, case.claims, case.decision) == ([], (), None)


def test_a_post_made_again_after_its_delete_is_judged():
    assert standing(make_claim(version(), "rude"), make_claim(version("6"), "threat"), delete("5")) == {
        "threat"
    }


@given(st.randoms(), st.sampled_from([(), ("threat",)]))
def test_a_ruling_applies_again_to_the_same_post_if_it_is_made_again(random, labels):
    events = [make_claim(version(), "rude"), ruling(version(), *labels), delete("5")]
    for rev, expected in (("6", set(labels)), ("7", {"rude"})):
        assert standing(*random.sample([*events, make_claim(version(rev), "rude")] * 2, 8)) == expected


def test_what_could_not_be_read_is_never_approved_but_may_be_a_violation():
    post = version(media=(Media(kind="video", error="it is cut off"),))
    (decision,) = play(make_claim(post, source="filter"))[1]
    assert isinstance(decision, Decision)
    assert (decision.verdict, decision.cause) == ("review", "unreadable")
    assert [(e.kind, e.text, e.media) for e in decision.justification.evidence] == [
        ("error", "it is cut off", 0)
    ]
    assert standing(make_claim(post, "threat")) == {"threat"}


def test_whoever_rules_on_a_flagged_edit_sees_the_evidence_against_the_original():
    """Otherwise an author could edit abuse into a false alarm, appeal against that, and be cleared."""
    posts = [make_post(f"words {n}", uri=URI, did=DID, rev=f"3{n:02}") for n in range(2 * VERSIONS_KEPT)]
    claims = [with_evidence(make_claim(post, "rude"), kind="text", text=post.text) for post in posts]
    evidence = play(*claims)[0].decision.justification.evidence
    assert [each.text for each in evidence] == [posts[-1].text, posts[0].text]


def test_a_violation_shows_why_another_version_is_suspected_but_does_not_apply_its_label():
    doubt = with_evidence(make_claim(version("4"), "self-harm", verdict="review"), kind="text", text="Help.")
    case, published = play(make_claim(version(), "spam"), doubt)
    decision = case.decision
    assert fold(labels_of(published)) == {(URI, "first", "spam")}
    assert [each.text for each in decision.justification.evidence] == ["Help."]
    assert (decision.cid, decision.cause, [each.val for each in decision.labels]) == (
        "second",
        None,
        ["spam"],
    )
