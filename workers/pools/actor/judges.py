"""Builds the judge that the settings ask for, and examines it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, get_args

import structlog

from models.chat import ChatModel
from models.judges import startup_check
from models.judges.base import Item, Judge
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
from streams.events import Ruling
from workers.registry.precedents import Following
from workers.settings import JudgeKind

if TYPE_CHECKING:
    from workers.runtime.resources import Resources

log = structlog.get_logger()

EXAMPLES_A_CALL = {"rag": NEAREST, **dict.fromkeys(get_args(Strategy), PER_CALL)}


def judge_kind(resources: Resources) -> str:
    return resources.settings.judge or ("classifier" if resources.profile == "cpu" else "lite")


def build_judge(resources: Resources) -> Judge:
    """A judge that fails its exam raises `Misconfigured`, unless it is only to be evaluated."""
    kind, policy = judge_kind(resources), resources.policy
    precedents = Precedents(strict=resources.evaluating)
    if kind == "classifier":
        return _Classifying(policy, precedents, resources)
    if kind not in get_args(JudgeKind):
        return _added(kind, resources)
    if kind == "llama-guard" and resources.profile != "endpoint":
        raise Misconfigured("setting judge: llama-guard needs an endpoint")

    model = resources.chat(resources.model_name)
    # As in ModerationBench, examples stand in for the policy's text.
    strategy = next((strategy for strategy in get_args(Strategy) if strategy == kind), None)
    detail: Detail = "labels" if strategy else resources.settings.detail
    reader = _reader(kind, model, policy, detail)
    if not reader.labels:
        raise Misconfigured(f"setting judge: {kind} knows none of the policy's labels")
    result = _examine(kind, model, detail, reader, resources.evaluating)

    name = f"{kind}:{model.name}"
    if not isinstance(reader, Lite):
        return GenerativeJudge(name, policy, reader, result)
    if kind == "lite":
        return GenerativeJudge(name, policy, reader, result, writer=reader)
    if strategy:
        judge = GenerativeJudge(
            name, policy, FewShotReader(reader, precedents, strategy), result, writer=reader
        )
    else:
        judge = GenerativeJudge(name, policy, reader, result, writer=reader, rag=Rag(reader, precedents))
    following = Following(judge, precedents, resources.kv)
    if not len(precedents):
        log.warning("this judge has no precedents yet; add some with `skysieve precedents add`")
    return following


def _added(kind: str, resources: Resources) -> Judge:
    """One more judge is one more file: see docs/architecture.md."""
    if not (build := getattr(import_module(f"models.judges.{kind}"), "build", None)):
        raise Misconfigured(f"setting judge: models/judges/{kind}.py has no function `build`")
    judge: Judge = build(resources.policy, lambda: resources.chat(resources.model_name))
    return judge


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


class _Classifying(Following):
    """The classifier with its vote, which also takes up the heads that were promoted or rolled back."""

    def __init__(self, policy: Policy, precedents: Precedents, resources: Resources) -> None:
        from models.judges.classifier import ClassifierJudge
        from workers.registry.heads import Promotions, live_heads

        self._promotions = Promotions(resources)
        self._build: Callable[[], Judge] = lambda: PrecedentVote(
            ClassifierJudge(policy, live_heads(resources)), precedents, [*policy.labels]
        )
        super().__init__(self._build(), precedents, resources.kv)

    def judge(self, items: Sequence[Item]) -> list[Ruling]:
        self._promotions.follow(self._load)
        return super().judge(items)

    def _load(self) -> None:
        self._judge = self._build()
        self.name, self.blind_to = self._judge.name, self._judge.blind_to
