"""Builds the judge that the settings ask for, and runs its start-up check."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, get_args

import structlog

from models.chat import ChatModel
from models.heads.examples import MIN_EXAMPLES
from models.judges import startup_check
from models.judges.base import Judge, NoJudge
from models.judges.chunks import CHUNK_BYTES, CHUNK_PICTURES, Reader
from models.judges.classifier import ClassifierJudge
from models.judges.examples import PER_CALL, FewShotReader, Strategy
from models.judges.generative import GenerativeJudge
from models.judges.lite import Lite
from models.judges.precedents import NEAREST, Precedents
from models.judges.rag import EXAMPLE_BYTES
from models.judges.safety import LlamaGuard, Shieldstral
from models.judges.vote import PrecedentVote
from models.policy import Detail, Policy, load_policy
from streams.errors import Misconfigured
from workers.settings import JudgeKind

if TYPE_CHECKING:
    from workers.registry.snapshot import Snapshot

log = structlog.get_logger()

EXAMPLES_PER_CALL = {"rag": NEAREST, **dict.fromkeys(get_args(Strategy), PER_CALL)}
CONTEXT_HINT = "a model that can see may need a context length of 16,384 tokens"
SAFETY_MODELS: dict[str, Callable[..., Reader]] = {"llama-guard": LlamaGuard, "shieldstral": Shieldstral}


def build_judge(
    kind: str,
    now: Snapshot,
    load_model: Callable[[], ChatModel],
    precedents: Precedents,
    detail: Detail,
    *,
    evaluating: bool,
) -> Judge:
    """A judge that fails its start-up check raises `Misconfigured`, unless it is only to be evaluated."""
    policy = now.policy.for_models
    if not policy.labels:
        return NoJudge()
    if kind == "classifier":
        classifier = ClassifierJudge(policy, now.heads())
        if classifier.short_of_examples:
            log.warning(
                "some labels have too few examples to be judged well",
                labels=classifier.short_of_examples,
                hint=f"give each {MIN_EXAMPLES} examples and {MIN_EXAMPLES} counterexamples, or more",
            )
        judge: Judge = PrecedentVote(classifier, precedents, policy, now.heads()["filter"])
    elif kind in get_args(JudgeKind):
        judge = _generative(kind, policy, load_model(), precedents, detail, evaluating)
    elif build := getattr(import_module(f"models.judges.{kind}"), "build", None):
        judge = build(policy, load_model)  # A plug-in judge skips the start-up check.
    else:
        raise Misconfigured(f"setting judge: models/judges/{kind}.py has no function `build`")
    if judge.blind_to:
        log.warning("this profile cannot judge some labels", labels=list(judge.blind_to))
    return judge


def _generative(
    kind: str,
    policy: Policy,
    model: ChatModel,
    precedents: Precedents,
    detail: Detail,
    evaluating: bool,
) -> Judge:
    strategy = next((strategy for strategy in get_args(Strategy) if strategy == kind), None)
    # As in ModerationBench, examples take the place of the policy's rules.
    make_reader = partial(SAFETY_MODELS.get(kind, Lite), model, detail="labels" if strategy else detail)
    reader: Reader = make_reader(policy)
    if not reader.labels:
        raise Misconfigured(f"setting judge: {kind} knows none of the policy's labels")
    lite = reader if isinstance(reader, Lite) else None

    example_bytes = EXAMPLES_PER_CALL.get(kind, 0) * EXAMPLE_BYTES
    check = startup_check.run_startup_check(
        make_reader(load_policy()), model, lite.instructions if lite else "", example_bytes
    )
    if check.failure and not evaluating:
        raise Misconfigured(f"model {model.name} fails the start-up check: {check.failure}")
    report = log.warning if check.failure else log.info
    report("start-up check", model=model.name, passed=not check.failure, result=check.summary)
    if check.max_bytes < CHUNK_BYTES:
        log.warning("the model misses threats in long text, so it reads less at once", bytes=check.max_bytes)
    if not check.max_pictures:
        log.warning("the model does not see pictures, so it approves no post that has any", hint=CONTEXT_HINT)
    elif check.max_pictures < CHUNK_PICTURES:
        log.warning("the model gets fewer pictures at once", pictures=check.max_pictures, hint=CONTEXT_HINT)

    if kind in EXAMPLES_PER_CALL and not len(precedents):
        log.warning("this judge has no precedents yet; add some with `skysieve precedents add`")
    if lite and strategy:
        reader = FewShotReader(lite, precedents, strategy)
    for_second_looks = precedents if kind == "rag" else None
    return GenerativeJudge(f"{kind}:{model.name}", policy, reader, check, lite, for_second_looks)
