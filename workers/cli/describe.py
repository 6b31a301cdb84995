"""Decisions and evidence, as a person reads them on a terminal."""

from rich.text import Text

from streams.events import Decision, Evidence
from workers.cli.common import printable

MAX_QUOTE = 200
COLOURS = {"violation": "bold red", "review": "bold yellow", "approve": "green"}


def describe(decision: Decision) -> Text:
    """A decision and its reasons, for a person."""
    why = decision.justification
    verdict = decision.verdict + (f" ({decision.cause})" if decision.cause else "")
    labels = ", ".join(f"{label.val} {label.score:.2f}" for label in decision.labels)
    rules = f" [{', '.join(why.rules)}]" if why.rules else ""
    text = Text.assemble((verdict, COLOURS[decision.verdict]), (f" {labels}" if labels else "", "bold"))
    text.append(f"  {printable(decision.uri)}\n  {printable(why.summary + rules)}\n")
    for evidence in why.evidence:
        if evidence.kind == "error" and evidence.text in why.summary and len(decision.media) <= 1:
            continue  # The summary gives the cause, and there is no doubt about its place.
        text.append(f"  {place(evidence)}: {printable(evidence.text[:MAX_QUOTE])}\n", style="dim")
    return text


def place(evidence: Evidence) -> str:
    media = "" if evidence.media is None else f", media {evidence.media}"
    return evidence.kind + media + ("" if evidence.at_s is None else f" at {evidence.at_s:.1f} s")
