"""RAG without a generative model: close precedents settle what the classifier is unsure of."""

from collections.abc import Sequence
from statistics import fmean

from msgspec.structs import replace

from models.judges.base import Item, Judge
from models.judges.precedents import AUTHORS, HARMLESS, Neighbour, Precedents
from models.judges.rag import ALIKE, NEAREST, evidence_of
from streams.events import Justification, Ruling


class PrecedentVote:
    """Only close precedents vote, or a library of mostly violations would condemn every doubtful post."""

    def __init__(self, judge: Judge, precedents: Precedents, labels: Sequence[str]) -> None:
        self.name, self.wants_context, self.blind_to = judge.name, judge.wants_context, judge.blind_to
        self._judge = judge
        self._precedents = precedents
        self._labels = [*labels, HARMLESS]

    def judge(self, items: Sequence[Item]) -> list[Ruling]:
        rulings = self._judge.judge(items)
        # Embeddings are of words, so they say nothing of pictures or of what could not be read.
        unsure = [
            at
            for at, item in enumerate(items)
            if rulings[at].cause == "unsure" and not (item.post.media or item.post.error or item.hurried)
        ]
        nearest = self._precedents.nearest([items[at].post for at in unsure], NEAREST, self._labels)
        for at, matches in zip(unsure, nearest, strict=True):
            # Anyone can label their own post, and must not thereby condemn another's.
            votes = [
                each for each in matches if each.similarity >= ALIKE and each.precedent.source != AUTHORS
            ]
            rulings[at] = settle(rulings[at], votes)
        return rulings


def settle(ruling: Ruling, votes: Sequence[Neighbour]) -> Ruling:
    """It takes a unanimous vote: for every suspected label, or for none at all."""
    suspected = {label.val for label in ruling.labels}
    score = fmean([ruling.score or 0, *(bool(vote.precedent.labels) for vote in votes)])
    if votes and not any(vote.precedent.labels for vote in votes):
        reason = Justification(
            summary="Posts very like this one were ruled safe.", evidence=evidence_of(votes)
        )
        return Ruling(verdict="approve", stage="rag", score=score, justification=reason)
    if votes and suspected and all(suspected <= {*vote.precedent.labels} for vote in votes):
        reason = replace(
            ruling.justification,
            summary=f"{ruling.justification.summary} Posts very like it were ruled so.",
            evidence=(*ruling.justification.evidence, *evidence_of(votes)),
        )
        return replace(
            ruling, verdict="violation", cause=None, stage="rag", score=score, justification=reason
        )
    return ruling
