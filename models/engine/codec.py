"""Converts prompts to tokens and pixels with the model's own chat template, and tokens back to text."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from threading import Lock
from typing import Any

from PIL.Image import Image

from models.chat import Prompt
from models.engine.scheduler import Request

INSTRUCTIONS = "\0instructions\0"
PLACEHOLDERS = ("image_token", "video_token", "audio_token")


class Codec:
    """Wraps a processor, or the tokenizer of a model that reads only text."""

    def __init__(self, processor: Any) -> None:
        self.sees_images = hasattr(processor, "image_processor")
        self.tokenizer = processor.tokenizer if self.sees_images else processor
        self.processor = processor
        self._lock = Lock()  # A call may reconfigure the tokenizer, which fails while another uses it.
        self._prefix = lru_cache(maxsize=16)(self._tokenize_prefix)
        control = {token.content for token in self.tokenizer.added_tokens_decoder.values()}
        control |= {str(getattr(processor, name, None) or "") for name in PLACEHOLDERS}
        # Some vocabularies add runs of spaces and newlines, which are not control tokens.
        escaped = sorted(token for token in control if len(token.strip().strip("▁")) > 1)
        # The first lookahead is a cheap filter for the second, which can have thousands of branches.
        firsts = re.escape("".join({token[0] for token in escaped}))
        self._control = re.compile(f"(?=[{firsts}])(?={'|'.join(map(re.escape, escaped))})(.)", re.DOTALL)

    def encode(self, prompt: Prompt, max_tokens: int = 0) -> Request:
        """Raise `ValueError` if the model's processor refuses an image."""
        parts = self._parts(prompt)
        images = [part.convert("RGB") for part in parts if isinstance(part, Image)]
        if prompt.instructions:
            # The instructions are tokenized only once, so a placeholder marks where they go.
            head, tail = self.render({"system": [INSTRUCTIONS], "user": parts}).split(INSTRUCTIONS, 1)
        else:
            head, tail = "", self.render({"user": parts})
        with self._lock:
            prefix = self._prefix(head, prompt.instructions)
            if not images:
                return Request(prefix, self._tokenize(tail), max_tokens=max_tokens)
            media = dict(
                self.processor(text=[tail], images=[images], add_special_tokens=False, return_tensors="pt")
            )
        media.pop("attention_mask", None)
        return Request(prefix, media.pop("input_ids")[0].tolist(), media, max_tokens)

    def decode(self, tokens: Sequence[int]) -> str:
        with self._lock:
            return str(self.tokenizer.decode(tokens, skip_special_tokens=True)).strip()

    def option_tokens(self, options: Sequence[str]) -> list[list[int]]:
        """Return the tokens that spell each option, with or without a leading space and in any usual case."""
        found = []
        for option in options:
            cases = {option.lower(), option.capitalize(), option.upper()} - set(options) | {option}
            with self._lock:
                spelt = [self._tokenize(space + case) for case in cases for space in ("", " ")]
            found.append(sorted({tokens[0] for tokens in spelt if len(tokens) == 1}))
            if not found[-1]:
                raise ValueError(f"the option {option!r} is not one token of this model")
        return found

    def _parts(self, prompt: Prompt) -> list[str | Image]:
        kept = (part for part in prompt.parts if self.sees_images or isinstance(part, str))
        parts: list[str | Image] = []
        for is_text, group in groupby(kept, lambda part: isinstance(part, str)):
            run = list(group)
            # Adjacent texts are joined before escaping, or two halves could form a control token.
            parts += [self._escape("".join(map(str, run)))] if is_text else run
        return parts or [""]

    def _escape(self, text: str) -> str:
        """Break each control token with a space. A lone surrogate, which no tokenizer takes, becomes `?`."""
        return self._control.sub(r"\1 ", text.encode(errors="replace").decode())

    def render(self, messages: Mapping[str, Sequence[str | Image]]) -> str:
        """Apply the chat template to each role's parts. Without an assistant's turn, it opens one."""

        def content(parts: Sequence[str | Image]) -> object:
            if not self.sees_images:
                return parts[0]
            return [{"type": "text", "text": p} if isinstance(p, str) else {"type": "image"} for p in parts]

        return str(
            self.tokenizer.apply_chat_template(
                [{"role": role, "content": content(parts)} for role, parts in messages.items()],
                chat_template=self.processor.chat_template,
                add_generation_prompt="assistant" not in messages,
                enable_thinking=False,
                tokenize=False,
            )
        )

    def _tokenize_prefix(self, head: str, instructions: str) -> tuple[int, ...]:
        return tuple(self._tokenize(head + self._escape(instructions.strip())))

    def _tokenize(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))
