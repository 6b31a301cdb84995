"""Builds the judge that the settings ask for, and examines it."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, get_args

import structlog

from models.chat import ChatModel
from models.judges import startup_check
from models.judges.base import Judge
from models.judges.chunks import CONTEXT_BYTES, PAGE_BYTES, Reader
from models.judges.examples import PER_CALL, FewShotReader, Strategy
from models.judges.generative import GenerativeJudge
from models.judges.lite import Lite
from models.judges.precedents import Precedents
from models.judges.rag import EXAMPLE_BYTES, NEAREST, Rag
from models.judges.safety import LlamaGuard, Shieldstral
from models.judges.vote import PrecedentVote
from models.policy import Detail, Policy, load_policy
from streams.errors import Misconfigured
from workers.settings import JudgeKind

if TYPE_CHECKING:
    from workers.registry.snapshot import Snapshot

log = structlog.get_logger()

EXAMPLES_A_CALL = {"rag": NEAREST, **dict.fromkeys(get_args(Strategy), PER_CALL)}


def build_judge(
    kind: str,
    now: Snapshot,
    load_model: Callable[[], ChatModel],
    load_precedents: Callable[[], Precedents],
    detail: Detail,
    *,
    evaluating: bool,
) -> Judge:
    """A judge that fails its start-up check raises `Misconfigured`, unless it is only to be evaluated."""
    if kind == "classifier":
        from models.judges.classifier import ClassifierJudge

        classifier = ClassifierJudge(now.policy, now.heads())
        judge: Judge = PrecedentVote(classifier, load_precedents(), [*now.policy.labels])
    elif kind in get_args(JudgeKind):
        judge = _generative(kind, now.policy, load_model(), load_precedents, detail, evaluating)
    elif build := getattr(import_module(f"models.judges.{kind}"), "build", None):
        judge = build(now.policy, load_model)  # A plug-in judge skips the start-up check.
    else:
        raise Misconfigured(f"setting judge: models/judges/{kind}.py has no function `build`")
    if judge.blind_to:
        log.warning("this profile cannot judge some labels", labels=list(judge.blind_to))
    return judge


def _generative(
    kind: str,
    policy: Policy,
    model: ChatModel,
    load_precedents: Callable[[], Precedents],
    detail: Detail,
    evaluating: bool,
) -> Judge:
    # As in ModerationBench, examples stand in for the policy's text.
    strategy = next((strategy for strategy in get_args(Strategy) if strategy == kind), None)
    detail = "labels" if strategy else detail
    reader = _reader(kind, model, policy, detail)
    if not reader.labels:
        raise Misconfigured(f"setting judge: {kind} knows none of the policy's labels")
    result = _examine(kind, model, detail, reader, evaluating)

    name = f"{kind}:{model.name}"
    if not isinstance(reader, Lite):
        return GenerativeJudge(name, policy, reader, result)
    if kind == "lite":
        return GenerativeJudge(name, policy, reader, result, writer=reader)
    precedents = load_precedents()
    if not len(precedents):
        log.warning("this judge has no precedents yet; add some with `skysieve precedents add`")
    if strategy:
        return GenerativeJudge(
            name, policy, FewShotReader(reader, precedents, strategy), result, writer=reader
        )
    return GenerativeJudge(name, policy, reader, result, writer=reader, rag=Rag(reader, precedents))


def _reader(kind: str, model: ChatModel, policy: Policy, detail: Detail) -> Reader:
    if kind == "llama-guard":
        return LlamaGuard(model, policy)
    return (Shieldstral if kind == "shieldstral" else Lite)(model, policy, detail)


def _examine(
    kind: str, model: ChatModel, detail: Detail, reader: Reader, evaluating: bool
) -> startup_check.CheckResult:
    """The exam's answers hold under the built-in policy, so it is sat under that one."""
    candidate = _reader(kind, model, load_policy(), detail)
    result = startup_check.run_startup_check(candidate, model.sees_images)
    failure = result.failure
    if not evaluating:
        if isinstance(reader, Lite) and failure != startup_check.CUT_SHORT:
            room = PAGE_BYTES + 2 * CONTEXT_BYTES + EXAMPLES_A_CALL.get(kind, 0) * EXAMPLE_BYTES
            if not startup_check.reads_whole_prompts(model, reader.instructions, room):
                failure = f"{failure}; {startup_check.CUT_SHORT}" if failure else startup_check.CUT_SHORT
        if failure:
            raise Misconfigured(f"model {model.name} fails the exam: {failure}")
    (log.warning if failure else log.info)("exam", model=model.name, passed=not failure, marks=result.marks)
    if result.page_bytes < PAGE_BYTES:
        log.warning(
            "the model misses threats in a full page, so it gets smaller ones", bytes=result.page_bytes
        )
    if not result.pictures_a_page:
        log.warning("the model does not see pictures, so it approves no post that has any", model=model.name)
    return result
