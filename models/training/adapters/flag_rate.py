"""Checks the actor's new adapters on the operator's recent traffic, which has no labels.

Held-out rows cannot show this: if half of them have a label, the adapter expects it in half of all posts.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence

from msgspec.structs import replace

from models.heads.adapter import LinearAdapter
from models.heads.head import Head, logsumexp, probability
from models.judges.classifier import REVIEW
from models.text.language import post_languages
from models.training.adapters.holdout import HoldoutResult
from models.training.adapters.label_fit import FitRow

_Z = 2

TestedAdapter = tuple[LinearAdapter, HoldoutResult]


def check_flag_rate(
    head: Head,
    tested: Iterable[TestedAdapter],
    traffic: Sequence[FitRow],
    labels: Collection[str],
    extra_flags: float,
) -> Iterator[TestedAdapter]:
    """Fail each adapter with which clearly more than `extra_flags` of the traffic would be newly flagged.

    Each is tried on top of those that passed before it, so that many small rises cannot add up.
    """
    current, allowed = _count_flagged(head, traffic, labels), extra_flags * len(traffic)
    for adapter, result in tested:
        adapted = head.with_adapters([adapter])
        flagged = _count_flagged(adapted, traffic, labels)
        too_many = flagged - current > allowed + _Z * allowed**0.5
        result = replace(
            result,
            current=replace(result.current, flag_rate=round(current / len(traffic), 3)),
            new=replace(result.new, flag_rate=round(flagged / len(traffic), 3)),
            failure=result.failure or ("flags more of your recent posts" if too_many else None),
        )
        head = head if result.failure else adapted
        yield adapter, result


def _count_flagged(head: Head, traffic: Sequence[FitRow], labels: Collection[str]) -> int:
    """As in the classifier, a post is flagged if its labels together reach the score for a review."""

    def is_flagged(row: FitRow) -> bool:
        languages = post_languages(row.labelled.post)
        by_segment = (head.adapt(segment, languages) for segment in row.segments)
        logits = (logsumexp(own[label].logit for label in own.keys() & labels) for own in by_segment)
        return probability(max(logits)) >= REVIEW

    return sum(map(is_flagged, traffic))
