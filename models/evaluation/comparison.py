"""How two configurations differ on the same posts: in their decisions, and in the rules that they cite."""

import msgspec
import numpy as np
from scipy.stats import entropy, spearmanr

from models.evaluation.quality import EvalRun, Masks
from models.evaluation.statistics import Column, Estimate, gwet_ac1, of_totals, share


class Comparison(msgspec.Struct, frozen=True, kw_only=True):
    first: str
    second: str
    both_answered: int
    agreement: Estimate | None
    gwet_ac1: Estimate | None
    f1_gain: Estimate | None  # The second's F1 less the first's, resampled in pairs.
    jensen_shannon: float | None
    spearman: float | None
    never_cited: list[str]  # By either.


def compare(first: EvalRun, second: EvalRun) -> Comparison:
    both = first.masks.answered & second.masks.answered
    flags = first.masks.flagged[both], second.masks.flagged[both]
    rules = {**first.citations, **second.citations}
    totals = {rule: [first.citations[rule], second.citations[rule]] for rule in rules}
    cited = np.array([pair for pair in totals.values() if any(pair)]).reshape(-1, 2).T
    varied = all(len(set(counts)) > 1 for counts in cited)
    return Comparison(
        first=first.name,
        second=second.name,
        both_answered=int(both.sum()),
        agreement=share(first.masks.flagged == second.masks.flagged, both),
        gwet_ac1=gwet_ac1(*flags, categories=2),
        f1_gain=_f1_gain(first.masks, second.masks),
        jensen_shannon=_jensen_shannon(cited) if cited.any(axis=1).all() else None,
        spearman=float(spearmanr(*cited).statistic) if varied else None,
        never_cited=sorted(rule for rule, pair in totals.items() if not any(pair)),
    )


def _jensen_shannon(counts: Column) -> float:
    """The divergence, in bits. SciPy's own function gives its root."""
    shares = counts / counts.sum(axis=1, keepdims=True)
    return float(np.mean([entropy(each, shares.mean(axis=0), base=2) for each in shares]))


def _f1_gain(first: Masks, second: Masks) -> Estimate | None:
    if not all(each.positive.any() and each.negative.any() for each in (first, second)):
        return None
    return of_totals(lambda a, b, c, d: c / d - a / b, *first.f1_terms, *second.f1_terms)
