"""Outcomes and reports, written briefly."""

from models.evaluation.outcomes import GroundTruth, Prediction
from models.evaluation.quality import EvalRun
from models.evaluation.report import build_report
from models.policy import load_policy
from streams.events import Decision, Justification, MediaSummary, ScoredLabel

POLICY = load_policy()


def outcome(truth="", verdict="approve", said="", score=None, *, known=None, cause=None, **more):
    """`truth`, `said` and `known` are labels with spaces between. No `verdict` means no decision."""
    score = {"violation": 0.9, "review": 0.6}.get(verdict, 0.1) if score is None else score
    decision = verdict and Decision(
        id="",
        uri="",
        cid="",
        revision=1,
        verdict=verdict,
        cause=cause or ("unsure" if verdict == "review" else None),
        stage="lite",
        risk=score,
        score=score,
        labels=tuple(ScoredLabel(val=val, score=score) for val in said.split()),
        justification=Justification(summary=more.pop("summary", "Why."), rules=more.pop("rules", ())),
        media=tuple(MediaSummary(kind="image", caption=each) for each in more.pop("captions", ())),
        policy="",
        models={},
    )
    passed = more.pop("passed", True)
    known = None if known is None else frozenset(known.split())
    example = GroundTruth(**{"uri": "post", **more}, labels=frozenset(truth.split()), known=known)
    return Prediction(example=example, decision=decision, passed=passed)


def report_of(*runs, price=0.6):
    common = {"policy": POLICY, "seconds": 6, "dollars_per_hour": price, "price_basis": "As given."}
    return build_report(
        "set", [EvalRun(name=f"run{n}", predictions=run, **common) for n, run in enumerate(runs)]
    )


def result_of(*outcomes):
    return report_of(outcomes).results[0]
