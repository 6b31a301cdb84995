"""Reasons for flagged posts. One that the model writes is kept only if the policy and the post support it."""

import re
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from models.chat import Prompt
from models.judges.chunks import Chunk, Reader
from models.judges.lite import Lite, LitePrompts
from models.policy import Policy
from models.text.normalise import normalise
from streams.events import Evidence, Justification

REASON_TOKENS = 120
SUMMARY_CHARS = 300
MAX_PARTS = 24  # A chunk with more spans and pictures is not searched for the one that offends.


class Flag(NamedTuple):
    chunk: Chunk
    labels: Sequence[str]


def reason_prompt(prompts: LitePrompts, policy: Policy, flag: Flag) -> Prompt:
    rules = [rule for label in flag.labels for rule in policy.rules_of(label)]
    question = (
        f"The verdict is already known: {', '.join(flag.labels)}. The rules in question:\n"
        + "".join(f"[{rule.id}] {rule.text}\n" for rule in rules)
        + "Explain the verdict in three lines:\n"
        "Rule: the id of each rule that is broken\n"
        "Quote: the exact words of the post that break it"
        + (", or picture and its number, such as: picture 1\n" if flag.chunk.pictures else "\n")
        + "Why: one short sentence"
    )
    return prompts.prompt(flag.chunk, question)


def justify(
    flags: Sequence[Flag], policy: Policy, reader: Reader, writer: Lite | None, threshold: float
) -> list[Justification]:
    """Without a `writer`, or when its answer is of no use, the reason is the labels' definitions.

    `threshold` is the reader's score from which a chunk more likely than not breaks a rule.
    """
    written: list[Justification | None] = [None] * len(flags)
    if writer:
        prompts = [reason_prompt(writer, policy, flag) for flag in flags]
        answers = zip(flags, writer.model.generate(prompts, REASON_TOKENS), strict=True)
        written = [_parse(answer or "", flag, policy) for flag, answer in answers]
    unexplained = [flag.chunk for flag, reason in zip(flags, written, strict=True) if not reason]
    evidence = iter(_parts_at_fault(unexplained, reader, threshold))
    return [
        reason
        or Justification(
            summary=" ".join(policy.labels[label].definition for label in flag.labels),
            rules=tuple(policy.rules_of(label)[0].id for label in flag.labels),
            evidence=next(evidence),
        )
        for flag, reason in zip(flags, written, strict=True)
    ]


def _parse(answer: str, flag: Flag, policy: Policy) -> Justification | None:
    """None unless the answer cites a rule of the labels, quotes the post and gives a sentence."""
    lines = re.findall(r"(?im)^[ *#-]*(rule|quote|why)s?\**:[* ]*(.+)$", answer)
    said = {name.lower(): value.strip() for name, value in reversed(lines)}
    evidence = _find_quote(flag.chunk, said.get("quote", ""))
    ids = [[rule.id for rule in policy.rules_of(label)] for label in flag.labels]
    cited = [[id for id in own if _cites(said.get("rule", ""), id)] for own in ids]
    summary = textwrap.shorten(said.get("why", ""), SUMMARY_CHARS, placeholder="…")
    if not (evidence and any(cited) and " " in summary):
        return None
    # A label that has no rule cited gets its first, which is the most general.
    rules = tuple(id for own, found in zip(ids, cited, strict=True) for id in found or own[:1])
    return Justification(summary=summary, rules=rules, evidence=(evidence,))


def _cites(line: str, id: str) -> bool:
    return bool(re.search(rf"(?<![\w.-]){re.escape(id)}(?![\w-]|\.\w)", line))


def _find_quote(chunk: Chunk, quote: str) -> Evidence | None:
    """Only the post's own words and pictures count, not those of the post that it replies to."""
    words = normalise(quote).strip("\"'“”„«»[]. …")
    if picture := re.fullmatch(r"picture (\d{1,3})", words):
        number = int(picture[1])
        return chunk.pictures[number - 1].evidence if 1 <= number <= len(chunk.pictures) else None
    words = words.replace('\\"', '"').replace("‹", "<").replace("›", ">")
    for span in chunk.spans:
        if len(words.encode()) >= 3 and (start := span.text.find(words)) >= 0:
            return span.evidence(start, len(words))
    return None


def _parts_at_fault(chunks: Sequence[Chunk], reader: Reader, threshold: float) -> list[tuple[Evidence, ...]]:
    """The span or picture of each chunk that scores highest alone, or all of them if none offends alone."""
    isolated = [
        [Chunk(chunk.item, spans=[span]) for span in chunk.spans]
        + [Chunk(chunk.item, pictures=[picture]) for picture in chunk.pictures]
        for chunk in chunks
    ]
    isolated = [parts if 1 < len(parts) <= MAX_PARTS else [] for parts in isolated]
    scores = iter(reader.score([part for parts in isolated for part in parts]))
    found = []
    for chunk, parts in zip(chunks, isolated, strict=True):
        high = [(odds, part) for part in parts if (odds := next(scores)) is not None and odds >= threshold]
        worst = max(high, key=lambda pair: pair[0])[1] if high else chunk
        found.append((*(span.evidence() for span in worst.spans), *(p.evidence for p in worst.pictures)))
    return found
