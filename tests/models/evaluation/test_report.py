from html.parser import HTMLParser

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import jensenshannon
from sklearn import metrics

from models.evaluation import tables
from models.evaluation.page import render_page
from models.evaluation.report import EvalReport
from tests.models.evaluation.builders import POLICY, outcome, report_of, result_of
from workers.cli.evaluate import print_report

LABELS = st.sampled_from(["", "rude", "threat", "rude threat", "snake"])
OUTCOMES = st.builds(
    outcome,
    LABELS,
    st.sampled_from(["approve", "violation", "review", None]),
    LABELS,
    st.floats(0, 1),
    known=st.none() | LABELS,
    passed=st.none() | st.booleans(),
)
HOSTILE = '</blockquote><script>alert(1)</script><img src="x">{{ 7 * 7 }} [red]x[/] :smile: \x1b[2J'


def values(quality, *names):
    return tuple((found := getattr(quality, name)) and pytest.approx(found.value) for name in names)


def test_figures_agree_with_scikit_learn_on_the_rows_where_a_label_is_known():
    random = np.random.default_rng(0)
    truth, known = random.random(300) < 0.3, random.random(300) < 0.7
    truth &= known
    scores = (0.7 * random.random(300) + 0.3 * truth).round(2)
    flagged, named = scores > 0.6, scores > 0.4
    verdicts = np.select([flagged, named], ["violation", "review"], "approve")
    result = result_of(
        *(
            outcome("rude" * is_rude, str(verdict), "rude" * is_named, score, known="rude" * is_known)
            for is_rude, verdict, is_named, score, is_known in zip(
                truth.tolist(), verdicts, named.tolist(), scores.tolist(), known.tolist(), strict=True
            )
        )
    )
    expected = metrics.precision_recall_fscore_support(truth[known], flagged[known], average="binary")[:3]
    for quality, ranks in ((result.overall, scores), (result.labels["rude"], scores * named)):
        assert values(quality, "precision", "recall", "f1") == expected
        assert quality.auprc.value == pytest.approx(
            metrics.average_precision_score(truth[known], ranks[known])
        )
        assert (quality.known, quality.flag_rate.value) == (known.sum(), pytest.approx(flagged.mean()))
    assert result.labels["threat"].known == 0


def test_a_worked_example():
    result = result_of(
        outcome("rude", "violation", "rude"),
        outcome("threat", "violation", "rude"),
        outcome("rude", "review", "rude"),
        outcome("rude", "approve", passed=False),
        outcome("", "violation", "rude"),
        *[outcome(passed=False)] * 5,
    )
    names = (
        "recall",
        "recall_with_review",
        "leakage",
        "over_removal",
        "false_positive_rate",
        "filter_recall",
    )
    assert values(result.overall, *names) == (2 / 4, 3 / 4, 1 / 6, 1 / 3, 1 / 6, 3 / 4)
    assert values(result.labels["rude"], *names) == (1 / 3, 2 / 3, 1 / 6, 2 / 3, 2 / 7, 2 / 3)
    assert values(result.overall, "flag_rate", "review_rate") == (0.3, 0.1)
    assert result.filter_pass_rate.value == 0.4
    assert (result.speed.posts_per_min, result.speed.dollars_per_million) == (100, pytest.approx(100))
    assert [mistake.kind for mistake in result.mistakes] == ["false alarm", "miss", "wrong label"]


@pytest.mark.parametrize(
    "how",
    [{"verdict": None}, *({"verdict": "review", "cause": cause} for cause in ("unjudged", "unreadable"))],
)
def test_an_unanswered_post_is_wrong_whatever_its_truth(how):
    result = result_of(
        outcome("rude", "violation", "rude"), outcome(), outcome("rude", **how), outcome(**how)
    )
    for quality in (result.overall, result.labels["rude"]):
        assert values(quality, "precision", "recall", "recall_with_review", "leakage") == (0.5,) * 4
        assert values(quality, "auroc", "flag_rate") == (0.25, 0.25)
    assert (result.unanswered, result.speed.posts_per_min) == (2, 20)


def test_a_label_that_the_policy_lacks_is_named_and_not_scored():
    report = report_of([outcome("snake"), outcome("snake rude", "violation", "rude"), outcome()])
    (result,) = report.results
    assert (result.overall.positives, result.overall.known, result.labels["rude"].known) == (1, 2, 3)
    assert "snake (2)" in " ".join(tables.notes(report))


def test_an_unlabelled_set_gives_flag_rates_alone():
    result = result_of(outcome("", "violation", "rude", known=""), outcome(known=""))
    given = {name for name, value in msgspec.structs.asdict(result.overall).items() if value}
    assert (given, result.mistakes) == ({"flag_rate", "review_rate"}, [])


def test_one_class_alone_gives_no_precision():
    positives = result_of(outcome("rude", "violation", "rude"), outcome("rude")).overall
    negatives = result_of(outcome("", "violation", "rude"), outcome()).overall
    names = ("precision", "f1", "auprc", "leakage", "recall", "false_positive_rate")
    assert values(positives, *names) == (None, None, None, None, 0.5, None)
    assert values(negatives, *names) == (None, None, None, None, None, 0.5)


def test_the_most_confident_mistakes_come_first():
    scores = [n / 100 for n in range(30)]
    result = result_of(
        *(outcome("", "violation", "rude", score) for score in scores),
        *(outcome("rude", score=score) for score in reversed(scores)),
    )
    assert [mistake.decision.score for mistake in result.mistakes] == scores[:9:-1] + scores[:20]


def test_comparing_decisions():
    hit, miss = outcome("rude", "violation", "rude"), outcome("rude")
    first = [hit] * 10 + [miss] * 10 + [outcome()] * 80 + [outcome()]
    second = [hit] * 20 + [outcome()] * 80 + [outcome(verdict=None)]
    (pair,) = report_of(first, second).comparisons
    chance = 2 * 0.15 * 0.85
    assert pair.both_answered == 100
    assert values(pair, "agreement", "gwet_ac1") == (0.9, (0.9 - chance) / (1 - chance))
    assert 0 < pair.f1_gain.low < pair.f1_gain.value == pytest.approx(40 / 41 - 20 / 30)
    assert pair.jensen_shannon is pair.spearman is None


def test_comparing_citations():
    rules, counts = list(POLICY.rules)[:4], np.array([[5, 3, 2, 0], [1, 6, 2, 1]])
    runs = [
        [outcome("", "violation", "rude", rules=(str(rule),)) for rule in np.repeat(rules, each)]
        for each in counts
    ]
    report = report_of(*runs, runs[0])
    different, same, _ = report.comparisons
    assert different.jensen_shannon == pytest.approx(jensenshannon(*counts, base=2) ** 2)
    assert different.spearman == pytest.approx(np.corrcoef([4, 3, 2, 1], [1.5, 4, 3, 1.5])[0, 1])
    assert (same.jensen_shannon, same.spearman) == (0, pytest.approx(1))
    assert set(different.never_cited) == POLICY.rules.keys() - set(rules)
    assert set(report.results[0].never_cited) == POLICY.rules.keys() - set(rules[:3])


@pytest.mark.filterwarnings("error")
@settings(max_examples=25)
@given(st.lists(st.tuples(OUTCOMES, OUTCOMES), min_size=1, max_size=5))
def test_any_small_set_gives_a_whole_report(pairs):
    report = report_of(*zip(*pairs, strict=True))
    decoded = msgspec.json.decode(msgspec.json.encode(report), type=EvalReport)  # A NaN would not come back.
    assert decoded == report
    for quality in (report.results[0].overall, *report.results[0].labels.values()):
        for figure in filter(None, (getattr(quality, name) for name in tables.FIGURES)):
            assert 0 <= figure.value <= 1
            assert figure.low is None or 0 <= figure.low <= figure.high <= 1
    assert "Overall" in render_page(report)
    print_report(report)


def hostile_report():
    wrong = outcome("", "violation", "rude", text=HOSTILE, uri=HOSTILE, summary=HOSTILE, captions=[HOSTILE])
    report = report_of([wrong, outcome("rude"), outcome(HOSTILE)])
    renamed = msgspec.structs.replace(report.results[0], name=HOSTILE)
    return msgspec.structs.replace(report, dataset=HOSTILE, results=[renamed])


def test_text_stays_text_on_the_page_which_loads_nothing():
    tags, attributes, texts = set(), set(), []

    class Reader(HTMLParser):
        def handle_starttag(self, tag, pairs):
            tags.add(tag)
            attributes.update(name for name, _ in pairs)

        def handle_data(self, data):
            texts.append((self.lasttag, data))

    Reader().feed(render_page(hostile_report()))
    assert "svg" in tags
    assert not tags & {"script", "img", "link"} and not attributes & {"src", "href"}
    assert ("blockquote", HOSTILE) in texts


def test_text_stays_text_in_the_terminal(capsys):
    print_report(hostile_report())
    shown = capsys.readouterr().out
    assert "[red]x[/] :smile:" in shown and "\x1b" not in shown


def test_a_violation_that_the_policy_sends_to_a_person_counts_as_found():
    result = result_of(outcome("self-harm", "review", "self-harm", cause="policy"), outcome())
    assert result.unanswered == 0
    assert values(result.labels["self-harm"], "precision", "recall", "review_rate") == (1, 1, 0.5)
