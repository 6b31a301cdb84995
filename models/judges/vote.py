"""RAG without a generative model: very similar precedents decide what the classifier is unsure of."""

from collections.abc import Callable, Sequence
from statistics import fmean

from msgspec.structs import replace

from models.heads.head import Head
from models.judges.base import Item, Judge, Ruled
from models.judges.override import adds_no_risk
from models.judges.precedents import HARMLESS, NEAREST, SIMILAR, Neighbour, Precedents, evidence_of
from models.judges.ruling import Finding, build_ruling, is_urgent
from models.policy import Policy, added_labels
from streams.events import Ruling


class PrecedentVote:
    """Only very similar precedents vote. Most precedents are violations, so distant ones would be biased."""

    def __init__(self, judge: Judge, precedents: Precedents, policy: Policy, filter_head: Head) -> None:
        self.name, self.wants_context, self.blind_to = judge.name, judge.wants_context, judge.blind_to
        self._judge, self._precedents, self._policy = judge, precedents, policy
        self._filter_head, self._added = filter_head, added_labels(policy)

    def judge_in_steps(self, items: Sequence[Item]) -> tuple[Ruled, Callable[[], Ruled]]:
        """There is no second step. Having this method lets a short request run beside a long one."""
        return list(zip(items, self.judge(items), strict=True)), list

    def judge(self, items: Sequence[Item]) -> list[Ruling]:
        rulings = self._judge.judge(items)
        # Embeddings are of words, so they say nothing of pictures or of what could not be read.
        unsure = [
            at
            for at, item in enumerate(items)
            if rulings[at].cause == "unsure" and not (item.post.media or item.post.error or item.hurried)
        ]
        posts, labels = [items[at].post for at in unsure], [*self._policy.labels, HARMLESS]
        for at, nearest in zip(unsure, self._precedents.nearest(posts, NEAREST, labels), strict=True):
            if votes := [n for n in nearest if n.similarity >= SIMILAR]:
                post = items[at].post
                # Safe votes count only if the post adds nothing to one of theirs.
                if any(v.precedent.labels or adds_no_risk(post, v, self._filter_head) for v in votes):
                    rulings[at] = self._apply_votes(rulings[at], votes)
        return rulings

    def _apply_votes(self, ruling: Ruling, votes: Sequence[Neighbour]) -> Ruling:
        """The ruling changes only if every vote is safe, or every vote has all the suspected labels."""
        suspected = {label.val for label in ruling.labels}
        voted = [set(vote.precedent.labels) for vote in votes]
        if any(voted) and not (suspected and all(suspected <= labels for labels in voted)):
            return ruling
        # The suspicion of an added label may rest on likeness too, and likeness alone is never certain.
        if any(voted) and suspected & self._added:
            return ruling
        if not any(voted) and is_urgent(self._policy, ruling):
            return ruling
        why = ruling.justification
        why = replace(why, summary=f"{why.summary} Posts very like it were ruled so.")
        return build_ruling(
            self._policy,
            [Finding(label.val, label.score, True, why) for label in ruling.labels if any(voted)],
            stage="rag",
            score=fmean([ruling.score or 0, *map(bool, voted)]),
            summary="Posts very like this one were ruled safe.",
            evidence=evidence_of(votes),
        )
