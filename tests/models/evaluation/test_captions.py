import pytest

from models.evaluation.captions import PREMISE_CHARACTERS, load_entailment, score_captions
from streams.errors import Misconfigured
from tests.models.evaluation.builders import outcome
from workers.cli.evaluate import ENTAILMENT


def contains(pairs):
    assert all(len(premise) <= PREMISE_CHARACTERS for premise, _ in pairs)
    return [claim.rstrip(".") in premise for premise, claim in pairs]


def test_events_are_recalled_by_any_caption_and_sentences_supported_by_the_references():
    found = score_captions(
        [
            outcome(
                captions=["A dog. A ship.", "A knife."], events=("A dog", "A cat"), violations=("A knife",)
            ),
            outcome(verdict=None, violations=("A fight",)),
            outcome(captions=["It has no references."]),
        ],
        contains,
    )
    assert (found.posts, found.uncaptioned) == (2, 1)
    assert (found.event_recall.value, found.violation_recall.value) == (2 / 4, 1 / 2)
    assert found.precision.value == 2 / 3


def test_the_end_of_a_long_caption_is_read():
    found = score_captions([outcome(captions=["Grass. " * 500 + "A dog."], events=("A dog",))], contains)
    assert (found.event_recall.value, found.violation_recall) == (1, None)


@pytest.mark.slow
def test_a_real_model_follows_meaning_rather_than_words():
    post = outcome(
        captions=["A man punches another man in a car park. A dog is swimming in a lake."],
        events=("A dog is in the water.", "A woman plays the piano."),
        violations=("A man hits someone.",),
    )
    entails = load_entailment(ENTAILMENT)
    assert entails([]) == []  # As for a post without a caption.
    found = score_captions([post], entails)
    assert (found.event_recall.value, found.violation_recall.value) == (2 / 3, 1)
    assert found.precision.value <= 1 / 2


def test_a_folder_with_no_model_is_named(tmp_path):
    with pytest.raises(Misconfigured, match=r"^model "):
        load_entailment(str(tmp_path))
