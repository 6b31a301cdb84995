"""A server's chat completion, and how to read an answer or its probabilities from it."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

import msgspec

# "No, I can't help with that" is a refusal, and must not be read as the answer no.
_REFUSAL_OPENING_WITH_NO = re.compile(r"\A\W*(?i:no)\W+(I\b|(?i:sorry))")
END_OF_THOUGHT = "</think>"


class _Token(msgspec.Struct):
    token: str
    logprob: float | None = None
    top_logprobs: list[_Token] | None = None


class _Logprobs(msgspec.Struct):
    content: list[_Token] | None = None


class _Message(msgspec.Struct):
    content: str | None = None
    refusal: str | None = None


class _Choice(msgspec.Struct):
    message: _Message | None = None
    logprobs: _Logprobs | None = None
    finish_reason: str | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: int | None = None


class Completion(msgspec.Struct):
    usage: _Usage | None = None
    choices: list[_Choice] | None = None
    error: Any = None

    @property
    def choice(self) -> _Choice:
        return self.choices[0] if self.choices else _Choice()

    @property
    def prompt_tokens(self) -> int:
        return (self.usage and self.usage.prompt_tokens) or 0

    @property
    def cut_off(self) -> bool:
        return self.choice.finish_reason == "length"

    @property
    def content(self) -> str:
        """All that the model wrote, thoughts included. It is empty after a refusal."""
        message = self.choice.message
        if not message or message.refusal or self.choice.finish_reason == "content_filter":
            return ""
        return message.content or ""

    def answer(self, thinks: bool = False) -> str | None:
        """What the model wrote after its thoughts. None stands for a refusal, a blank or unfinished thoughts.

        Where the chat template opens the thoughts, as Qwen's does, the output holds no opening tag. So
        an output that was cut off can be told from an answer only by knowing that the model `thinks`.
        """
        _, ended, answer = self.content.rpartition(END_OF_THOUGHT)
        unfinished = not ended and (answer.lstrip().startswith("<think>") or (thinks and self.cut_off))
        return None if unfinished else answer.strip() or None

    def probabilities(self, options: Sequence[str], thinks: bool = False) -> list[float] | None:
        """The probability of each option. Without log-probabilities, the chosen one has it all."""
        answer = self.answer(thinks) or ""
        word = re.match(r"\W*([\w'’]+)", answer)
        chosen = _option(word[1], options) if word else None
        if chosen is None or _REFUSAL_OPENING_WITH_NO.search(answer):
            return None
        # The first word of a thought says nothing of the answer.
        first_word = [] if thinks or END_OF_THOUGHT in self.content else self._first_word()
        listed = [(_option(token, options), mass) for token, mass in first_word]
        masses = [sum(mass for option, mass in listed if option == index) for index in range(len(options))]
        if len(listed) < 2 or not masses[chosen]:
            return [float(index == chosen) for index in range(len(options))]
        # An option that is not listed is unlikely, not impossible. Such options share the least listed mass.
        unlisted = min(mass for _, mass in listed) / len(options)
        masses = [mass or unlisted for mass in masses]
        return [mass / sum(masses) for mass in masses]

    def _first_word(self) -> list[tuple[str, float]]:
        """The likeliest tokens, with their probabilities, at the first position that has a letter."""
        tokens = (self.choice.logprobs or _Logprobs()).content or []
        first = next((token for token in tokens if re.search(r"[^\W_]", token.token)), _Token(""))
        listed = first.top_logprobs or []
        return [(each.token, math.exp(min(each.logprob, 0))) for each in listed if each.logprob is not None]


def _option(word: str, options: Sequence[str]) -> int | None:
    """The index of the option that a token spells, or of the only option that starts with it."""
    word = word.strip().strip("▁Ġ*\"'`([").casefold()
    folded = [option.casefold() for option in options]
    if word in folded:
        return folded.index(word)
    begun = [index for index, option in enumerate(folded) if len(word) >= 3 and option.startswith(word)]
    return begun[0] if len(begun) == 1 else None
