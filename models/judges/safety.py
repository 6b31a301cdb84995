"""Models that were trained to moderate, each asked in the format that it was trained on."""

import math
import re
from collections.abc import Sequence

from models.chat import ChatModel, Prompt
from models.judges.chunks import Chunk, Labels
from models.judges.lite import MIN_PROBABILITY, log_odds
from models.policy import Detail, Policy

# The rest of Llama Guard's hazards (defamation, advice, copyright, elections, code) match no label.
HAZARDS = {
    "S1": "threat",
    "S2": "other",
    "S3": "other",
    "S4": "other",
    "S7": "other",
    "S9": "other",
    "S10": "intolerant",
    "S11": "self-harm",
    "S12": "sexual",
}
RULED_OUT = math.log(MIN_PROBABILITY)


class LlamaGuard:
    """Its chat template supplies the task and the hazards. It answers `safe`, or `unsafe` and their codes."""

    def __init__(self, model: ChatModel, policy: Policy, detail: Detail) -> None:
        """It never reads the policy's text, at any `detail`."""
        self.labels: Sequence[str] = [label for label in policy.labels if label in HAZARDS.values()]
        self._model = model

    def score(self, chunks: Sequence[Chunk]) -> list[float | None]:
        answers = self._model.choose(
            [Prompt(chunk.instructions, chunk.parts()) for chunk in chunks], ["unsafe", "safe"]
        )
        odds = [log_odds(*answer) if answer else None for answer in answers]
        unsafe = [row for row, value in enumerate(odds) if value and value > 0]
        for row, codes in zip(unsafe, self._codes([chunks[row] for row in unsafe]), strict=True):
            if codes and not self._labels_of(codes):  # It is unsafe only in ways that the policy allows.
                odds[row] = RULED_OUT
        return odds

    def classify(self, chunks: Sequence[Chunk]) -> list[Labels | None]:
        return [self._labels_of(codes) for codes in self._codes(chunks)]

    def _codes(self, chunks: Sequence[Chunk]) -> list[list[str]]:
        answers = self._model.generate([Prompt(chunk.instructions, chunk.parts()) for chunk in chunks], 24)
        return [re.findall(r"\bS\d+\b", answer or "") for answer in answers]

    def _labels_of(self, codes: Sequence[str]) -> Labels:
        return {HAZARDS[code]: 0.0 for code in codes if HAZARDS.get(code) in self.labels}


class Shieldstral:
    """It answers one yes-or-no question at a time, so it is asked once about each label."""

    SYSTEM = (
        "Judge whether the Document meets the requirements based on the Query and the Instruction provided. "
        'Note that the answer can only be "yes" or "no".'
    )

    def __init__(self, model: ChatModel, policy: Policy, detail: Detail) -> None:
        self.labels: Sequence[str] = list(policy.labels)
        self._model = model
        self._questions = [
            "<Instruct>: Moderate a post on a social network under this policy.\n"
            f"{Policy({name: label}, {}, examples=policy.examples).render(detail)}\n\n"
            f"<Query>: Does the post earn the label {name}?\n\n<Document>: "
            for name, label in policy.labels.items()
        ]

    def score(self, chunks: Sequence[Chunk]) -> list[float | None]:
        return [max(odds.values()) if odds else None for odds in self._ask(chunks)]

    def classify(self, chunks: Sequence[Chunk]) -> list[Labels | None]:
        """Each label that gets a yes, or else the one that comes nearest."""
        return [
            odds
            and {
                label: -math.log1p(math.exp(-value))
                for label, value in odds.items()
                if value > 0 or value == max(odds.values()) > RULED_OUT
            }
            for odds in self._ask(chunks)
        ]

    def _ask(self, chunks: Sequence[Chunk]) -> list[dict[str, float] | None]:
        prompts = [
            Prompt(self.SYSTEM + chunk.instructions, [ask, *chunk.parts()])
            for ask in self._questions
            for chunk in chunks
        ]
        answers = self._model.choose(prompts, ["yes", "no"])
        found = []
        for row in range(len(chunks)):
            own = zip(self.labels, answers[row :: len(chunks)], strict=True)
            odds = {label: log_odds(*answer) for label, answer in own if answer}
            found.append(odds if len(odds) == len(self.labels) else None)
        return found
