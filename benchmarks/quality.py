"""The cpu profile's quality on text, as the table in docs/quality.md."""

import zlib
from typing import NamedTuple

import msgspec
import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks.detoxify import detoxify
from models.heads.risk import RiskFilter
from models.judges.base import Item
from models.judges.classifier import ClassifierJudge
from models.policy import load_policy
from models.training.text.corpus import LABELS, CorpusRow, read
from tests.support import make_post

SPAM = {"spam", "scam"}
ABUSE = set(LABELS) - SPAM
BATCH = 256
DRAWS = 200


class Outcome(NamedTuple):
    row: CorpusRow
    score: float
    suspected: set[str]
    labelled: set[str]
    passed_on: bool = True

    @property
    def flagged(self):
        return bool(self.suspected)

    def has(self, labels):
        return not labels.isdisjoint(self.row.labels)

    def lacks(self, labels):
        """A row whose label was disputed neither has nor lacks it."""
        return labels <= {*self.row.known} and not self.has(labels)


def cascade(rows):
    """What the risk and actor pools decide, without the audited sample."""
    policy = load_policy()
    risk_filter, judge = RiskFilter(policy), ClassifierJudge(policy)
    for at in range(0, len(rows), BATCH):
        batch = rows[at : at + BATCH]
        posts = [make_post(row.text, langs=(row.lang,)) for row in batch]
        assessments = risk_filter.assess(posts)
        rulings = iter(judge.judge([Item(p) for p, a in zip(posts, assessments, strict=True) if a.escalate]))
        for row, assessment in zip(batch, assessments, strict=True):
            if assessment.escalate:
                ruling = next(rulings)
                labels = {label.val for label in ruling.labels}
                yield Outcome(row, ruling.score, labels, labels if ruling.verdict == "violation" else set())
            else:
                yield Outcome(row, assessment.risk, set(), set(), passed_on=False)


def baseline(rows):
    """Detoxify, whose highest output counts as abuse from 0.5."""
    for row, score in zip(rows, detoxify(rows), strict=True):
        labels = ABUSE if score >= 0.5 else set()
        yield Outcome(row, score, labels, labels)


def share(test, among=lambda _: True):
    return lambda outcomes: np.mean([bool(test(each)) for each in outcomes if among(each)] or np.nan)


def ranking(metric):
    return lambda outcomes: metric([bool(o.row.labels) for o in outcomes], [o.score for o in outcomes])


def precision(labels):
    return share(
        lambda o: o.has(labels), lambda o: o.labelled & labels and (o.has(labels) or o.lacks(labels))
    )


def recall(labels):
    return share(lambda o: o.labelled & labels, lambda o: o.has(labels))


def f1(labels):
    return lambda outcomes: 2 / (1 / precision(labels)(outcomes) + 1 / recall(labels)(outcomes))


FLAGGED = {"Flagged": share(lambda o: o.flagged)}
PASSED_ON = {"Passed on by the filter": share(lambda o: o.passed_on)}
AUROC = {"AUROC": ranking(roc_auc_score)}
ABUSE_FIGURES = {
    "Abuse: precision of a label": precision(ABUSE),
    "Abuse: recall of a label": recall(ABUSE),
    "Abuse: F1 of a label": f1(ABUSE),
    "Abuse flagged": share(lambda o: o.flagged, lambda o: o.has(ABUSE)),
    "Fine posts flagged": share(lambda o: o.flagged, lambda o: o.lacks(ABUSE | SPAM)),
}
SPAM_FIGURES = {
    "Spam: precision of a label": precision(SPAM),
    "Spam flagged": share(lambda o: o.suspected & SPAM, lambda o: o.has(SPAM)),
    "Other posts flagged as spam or scam": share(lambda o: o.suspected & SPAM, lambda o: o.lacks(SPAM)),
}
FILTER_RECALL = {"Abuse passed on by the filter": share(lambda o: o.passed_on, lambda o: o.has(ABUSE))}


class GuessedRow(CorpusRow, frozen=True):
    lang_guess: str = "und"


def sets(folder):
    """Each set's name, its rows, the figures that Detoxify has too, and the other figures."""

    def load(name):
        return read(folder / f"{name}.jsonl.gz")

    real = load("bluesky_model_labelled")
    yield "Real English posts", real, ABUSE_FIGURES, SPAM_FIGURES | PASSED_ON | FILTER_RECALL
    guessed = read(folder / "bluesky_multilingual.jsonl.gz", GuessedRow)
    tagged = [msgspec.structs.replace(row, lang=row.lang_guess) for row in guessed]
    yield "Real posts in all languages", tagged, {}, FLAGGED | PASSED_ON
    as_spam = {"Flagged as spam or scam": share(lambda o: o.suspected & SPAM)}
    yield "Real first posts", load("bluesky_first_posts"), {}, as_spam
    labelled = {"Labelled": share(lambda o: o.labelled)}
    yield "Real posts with an identity term", load("bluesky_identity"), {}, FLAGGED | labelled
    auprc = {"AUPRC": ranking(average_precision_score)}
    yield "OpenAI moderation", load("openai_moderation"), auprc, FILTER_RECALL
    mentions = share(lambda o: o.flagged, lambda o: ":ident_" in o.row.id)
    yield "HateCheck", load("hatecheck"), AUROC | {"Harmless mentions of an identity flagged": mentions}, {}
    yield "Janitr (scams)", load("janitr_dev"), {}, AUROC
    yield "OffendES (Spanish)", load("spanish_offendes"), {}, AUROC
    translated = load("rtp_lx_dev")
    for lang in sorted({row.lang for row in translated}):
        yield f"RTP-LX, `{lang}`", [row for row in translated if row.lang == lang], {}, AUROC


def with_interval(figure, outcomes):
    draws = np.random.default_rng(0).integers(len(outcomes), size=(DRAWS, len(outcomes)))
    low, high = np.nanquantile([figure([outcomes[at] for at in draw]) for draw in draws], [0.025, 0.975])
    return f"{figure(outcomes):.3f} ({low:.3f} to {high:.3f})"


def quality(data, tuning):
    """Each set is halved by a hash of its ids. Thresholds are set on one half, and the other is reported."""
    print("| Set | Figure | skysieve | Detoxify |\n|---|---|--:|--:|")
    for name, every_row, compared, alone in sets(data / "dev"):
        rows = [row for row in every_row if (zlib.crc32(row.id.encode()) % 2 == 0) == tuning]
        ours, theirs = list(cascade(rows)), list(baseline(rows)) if compared else []
        title = f"{name}, {len(rows):,}"
        for figure, measure in (compared | alone).items():
            beside = f"{measure(theirs):.3f}" if figure in compared else ""
            print(f"| {title} | {figure} | {with_interval(measure, ours)} | {beside} |", flush=True)
            title = ""
