"""A judge made of a reader, the scale that its exam set and, for boundary cases, a second look."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from models.judges.base import Item
from models.judges.chunks import MAX_PAGES, Chunk, Reader, paginate
from models.judges.justify import Flag, Justifier
from models.judges.lite import Lite
from models.judges.precedents import Neighbour
from models.judges.rag import ALIKE, Rag, evidence_of
from models.judges.startup_check import CheckResult
from models.policy import Policy
from streams.events import Evidence, Justification, Ruling, ScoredLabel

# Half of the exam breaks a rule and far less of real traffic does, so a label takes more than even odds.
VIOLATION = 0.7
REVIEW = 0.5
FURTHER_LABEL = 0.6
BOUNDARY = (0.25, 0.8)
NO_ANSWER = "The model refused, or gave no usable answer."
PICTURE_LABELS = ("porn", "sexual-figurative", "nudity")


@dataclass
class _Case:
    item: Item
    scores: list[tuple[float, Chunk]]  # Worst first.
    gap: str | None = None  # What was not judged.
    precedents: Sequence[Neighbour] = ()
    labels: dict[str, float] = field(default_factory=dict)
    reasons: list[Justification] = field(default_factory=list)


class GenerativeJudge:
    wants_context = True

    def __init__(
        self,
        name: str,
        policy: Policy,
        reader: Reader,
        exam: CheckResult,
        writer: Lite | None = None,
        rag: Rag | None = None,
    ) -> None:
        self.name = name
        self.exam = exam
        self.blind_to = [
            name
            for name in policy.labels
            if name not in reader.labels or (name in PICTURE_LABELS and not exam.pictures_a_page)
        ]
        self._scale = exam.calibration
        self._reader = reader
        self._rag = rag
        self._justifier = Justifier(policy, reader, writer, exam.calibration.even)

    def judge(self, items: Sequence[Item]) -> list[Ruling]:
        cases = self._weigh(items)
        if self._rag:
            self._reconsider(self._rag, [case for case in cases if case.scores])
        flags = self._name(cases)
        reasons = self._justifier.justify([flag for _, flag in flags])
        for (case, _), reason in zip(flags, reasons, strict=True):
            case.reasons.append(reason)
        return list(map(_ruling, cases))

    def _weigh(self, items: Sequence[Item]) -> list[_Case]:
        books = [paginate(item, self.exam.pictures_a_page, self.exam.page_bytes) for item in items]
        weights = iter(self._reader.weigh([page for book in books for page in book]))
        cases = []
        for item, book in zip(items, books, strict=True):
            scores = [(self._scale.score(odds), page) for page in book if (odds := next(weights)) is not None]
            case = _Case(item, _worst_first(scores))
            if not book:
                case.gap = f"The post is longer than the {MAX_PAGES} pages that a judge reads."
            elif len(scores) < len(book):
                case.gap = NO_ANSWER
            elif item.pictures and not self.exam.pictures_a_page:
                case.gap = "The model cannot see pictures."
            cases.append(case)
        return cases

    def _reconsider(self, rag: Rag, cases: Sequence[_Case]) -> None:
        again = [
            (case, matches)
            for case, matches in zip(cases, rag.retrieve([case.item.post for case in cases]), strict=True)
            if matches and in_doubt(case.scores[0][0], matches[0])
        ]
        for case, _ in again:
            if case.item.hurried:
                case.gap = case.gap or "It is a doubtful case, and second looks were paused."
        again = [(case, matches) for case, matches in again if not case.item.hurried]
        pages = rag.brief([(case.scores[0][1], matches) for case, matches in again])
        for (case, matches), page, odds in zip(again, pages, self._reader.weigh(pages), strict=True):
            if odds is not None:
                case.scores = _worst_first([(self._scale.score(odds), page), *case.scores[1:]])
                case.precedents = matches

    def _name(self, cases: Sequence[_Case]) -> list[tuple[_Case, Flag]]:
        """A post has the labels of its worst page, and of any other that breaks a rule by itself."""
        asked = [
            (case, score, page)
            for case in cases
            for rank, (score, page) in enumerate(case.scores)
            if score >= (VIOLATION if rank else REVIEW)
        ]
        names = self._reader.name([page for _, _, page in asked])
        flags = []
        for (case, score, page), labels in zip(asked, names, strict=True):
            if labels is None:
                case.gap = NO_ANSWER
            shares = enumerate(self._scale.share(score, labels or {}).items())
            earned = {label: share for rank, (label, share) in shares if rank == 0 or share >= FURTHER_LABEL}
            if new := [label for label in earned if label not in case.labels]:
                case.labels.update((label, earned[label]) for label in new)
                flags.append((case, Flag(page, new)))
        return flags


def in_doubt(score: float, nearest: Neighbour) -> bool:
    contradicted = nearest.similarity >= ALIKE and bool(nearest.precedent.labels) != (score >= REVIEW)
    return BOUNDARY[0] <= score <= BOUNDARY[1] or contradicted


def _worst_first(scores: Sequence[tuple[float, Chunk]]) -> list[tuple[float, Chunk]]:
    return sorted(scores, key=lambda entry: -entry[0])


def _ruling(case: _Case) -> Ruling:
    score = case.scores[0][0] if case.scores else None
    suspect = score is not None and score >= REVIEW
    broken = max(case.labels.values(), default=0) >= VIOLATION
    summary = " ".join(reason.summary for reason in case.reasons)
    if not summary:
        summary = case.gap or ("The model objects, but names no label." if suspect else "No rule is broken.")
    elif not broken:
        summary = f"Suspected: {summary}"
    rules = tuple(rule for reason in case.reasons for rule in reason.rules)
    evidence = [found for reason in case.reasons for found in reason.evidence]
    evidence += evidence_of(case.precedents)
    if case.gap:
        evidence.append(Evidence(kind="error", text=case.gap))
    return Ruling(
        verdict="violation" if broken else "review" if suspect or case.gap else "approve",
        cause=None if broken else "unjudged" if case.gap else "unsure" if suspect else None,
        stage="rag" if case.precedents else "lite",
        score=score,
        labels=tuple(ScoredLabel(val=label, score=value) for label, value in case.labels.items()),
        justification=Justification(summary=summary, rules=rules, evidence=tuple(evidence)),
    )
