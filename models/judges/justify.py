"""Reasons for flagged posts. The model proposes them; only what the policy and the post bear out is kept."""

import re
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from models.chat import Prompt
from models.judges.chunks import Chunk, Reader
from models.judges.lite import Lite, Questions
from models.policy import Policy
from models.text.normalise import normalise
from streams.events import Evidence, Justification

TOKENS = 120
SUMMARY_CHARS = 300
MOST_SINGLES = 24


class Flag(NamedTuple):
    page: Chunk
    labels: Sequence[str]


def reason_prompt(questions: Questions, policy: Policy, flag: Flag) -> Prompt:
    rules = [rule for label in flag.labels for rule in policy.rules_of(label)]
    ask = (
        f"The verdict is already known: {', '.join(flag.labels)}. The rules in question:\n"
        + "".join(f"[{rule.id}] {rule.text}\n" for rule in rules)
        + "Explain the verdict in three lines:\n"
        "Rule: the id of each rule that is broken\n"
        "Quote: the exact words of the post that break it"
        + (", or picture and its number, such as: picture 1\n" if flag.page.pictures else "\n")
        + "Why: one short sentence"
    )
    return questions.prompt(flag.page, ask)


class Justifier:
    """Without a `writer`, or when its answer is of no use, the reason is the label's definition."""

    def __init__(self, policy: Policy, reader: Reader, writer: Lite | None, even: float) -> None:
        self._even = even  # The reader's log-odds for a post that is as likely as not to offend.
        self._policy = policy
        self._reader = reader
        self._writer = writer

    def justify(self, flags: Sequence[Flag]) -> list[Justification]:
        answers: Sequence[str | None] = [None] * len(flags)
        if self._writer:
            answers = self._writer.model.generate(
                [reason_prompt(self._writer, self._policy, flag) for flag in flags], TOKENS
            )
        written = [self._check(flag, answer or "") for flag, answer in zip(flags, answers, strict=True)]
        plain = iter(self._plain([flag for flag, reason in zip(flags, written, strict=True) if not reason]))
        return [reason or next(plain) for reason in written]

    def _check(self, flag: Flag, answer: str) -> Justification | None:
        lines = re.findall(r"(?im)^[ *#-]*(rule|quote|why)s?\**:[* ]*(.+)$", answer)
        said = {name.lower(): value.strip() for name, value in reversed(lines)}
        evidence = _locate(flag.page, said.get("quote", ""))
        cited = [
            [rule.id for rule in self._policy.rules_of(label) if _names(said.get("rule", ""), rule.id)]
            for label in flag.labels
        ]
        summary = textwrap.shorten(said.get("why", ""), SUMMARY_CHARS, placeholder="…")
        if not (evidence and any(cited) and " " in summary):
            return None
        rules = (ids or [self._general(label)] for label, ids in zip(flag.labels, cited, strict=True))
        return Justification(
            summary=summary, rules=tuple(id for ids in rules for id in ids), evidence=(evidence,)
        )

    def _plain(self, flags: Sequence[Flag]) -> list[Justification]:
        """The evidence is the passage or picture that, judged alone, offends most."""
        singles = [flag.page.singles() for flag in flags]
        weighed = [each if 1 < len(each) <= MOST_SINGLES else [] for each in singles]
        readings = iter(self._reader.weigh([page for each in weighed for page, _ in each]))
        reasons = []
        for flag, each, asked in zip(flags, singles, weighed, strict=True):
            odds = {at: found for at in range(len(asked)) if (found := next(readings)) is not None}
            # Parts that are harmless alone offend only together, so then all are the evidence.
            if odds and odds[best := max(odds, key=odds.__getitem__)] >= self._even:
                each = [each[best]]
            reasons.append(
                Justification(
                    summary=" ".join(self._policy.labels[label].definition for label in flag.labels),
                    rules=tuple(map(self._general, flag.labels)),
                    evidence=tuple(part.evidence() for _, part in each),
                )
            )
        return reasons

    def _general(self, label: str) -> str:
        return self._policy.rules_of(label)[0].id


def _names(line: str, id: str) -> bool:
    return bool(re.search(rf"(?<![\w.-]){re.escape(id)}(?![\w-]|\.\w)", line))


def _locate(page: Chunk, quote: str) -> Evidence | None:
    """A quotation of the parent, or of nothing at all, is not found."""
    words = normalise(quote).strip("\"'“”„«»[]. …")
    if picture := re.fullmatch(r"picture (\d{1,3})", words):
        number = int(picture[1])
        return page.pictures[number - 1].evidence() if 1 <= number <= len(page.pictures) else None
    words = words.replace('\\"', '"').replace("‹", "<").replace("›", ">")
    for piece in page.pieces:
        if len(words.encode()) >= 3 and (start := piece.text.find(words)) >= 0:
            return piece.evidence(start, len(words))
    return None
