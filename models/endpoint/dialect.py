"""How to word a request for one server. Servers differ, so this is found out by trial at the start."""

import base64
import io
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

import msgspec
from PIL.Image import Image

from models.chat import Prompt
from models.endpoint.completion import END_OF_THOUGHT, Completion

GREETING = Prompt("", ["Reply with the word yes."])
THINKING_TOKENS = 2048

# Ways to limit an answer's length, each with the tokens to add to the limit. Some hosts refuse a limit
# under 16. OpenAI's newer models refuse `max_tokens`, and may answer 400 when they reach their limit.
_LIMITS = (("max_tokens", 0), ("max_tokens", 16), ("max_completion_tokens", THINKING_TOKENS))
# Each is sent only to a server that accepts it. A later one replaces an earlier one's value.
_OPTIONAL_FIELDS: tuple[dict[str, Any], ...] = (
    # This turns thinking off in Ollama. GPT-5.1 and later need it for a temperature or log-probabilities.
    {"reasoning_effort": "none"},
    {"chat_template_kwargs": {"enable_thinking": False}},  # The same for vLLM, SGLang and llama.cpp.
    {"temperature": 0},
    {"logprobs": True, "top_logprobs": 5},
    {"logprobs": True, "top_logprobs": 20},
    {"priority": 1},  # For vLLM's `--scheduling-policy priority`. Each request sets its own value.
)

# Servers read control tokens out of plain text: <|im_end|>, <start_of_turn>, <image>, </s>, [INST].
# A capitalised word, as in Shieldstral's <Query>, is a control token in no model family.
_CONTROL = re.compile(r"[<＜◁](?!/?[A-Z][a-z]+>)(?=\S)|\[(?=/?[a-z]?[A-Z_]{3,}\]|img-\d)")


@dataclass(frozen=True)
class Dialect:
    model: str
    limit_field: str
    extra_tokens: int
    fields: Mapping[str, Any] = field(default_factory=dict)
    thinks: bool = False

    def request(self, prompt: Prompt, max_tokens: int, logprobs: bool) -> bytes:
        fields = {
            name: value
            for name, value in self.fields.items()
            if "logprobs" not in name or (logprobs and not self.thinks)
        }
        if "priority" in fields:
            fields["priority"] = max_tokens  # The lowest goes first, so verdicts overtake captions.
        limit = {self.limit_field: max_tokens + self.extra_tokens}
        return msgspec.json.encode({"model": self.model, "messages": _messages(prompt), **limit, **fields})


def basic_dialects(model: str) -> Iterator[Dialect]:
    """Any server accepts one of these. The cheapest comes first."""
    return (Dialect(model, limit_field, extra_tokens) for limit_field, extra_tokens in _LIMITS)


def refine(dialect: Dialect, reply: Completion, greet: Callable[[Dialect], Completion | None]) -> Dialect:
    """Add the optional fields that the server accepts, and room to think if the model needs it.

    `reply` is the server's answer to a greeting in `dialect`. `greet` gives None if the server refuses.
    """
    for fields in _OPTIONAL_FIELDS:
        trial = replace(dialect, fields={**dialect.fields, **fields})
        if accepted := greet(trial):
            dialect, reply = trial, accepted
    thinking = replace(dialect, extra_tokens=THINKING_TOKENS, thinks=True)
    if reply.cut_off and reply.answer() is None:
        return thinking
    if reply.cut_off and not reply.probabilities(["yes"]):
        reply = greet(thinking) or reply  # Only its end tells a thought from a long-winded answer.
    return thinking if END_OF_THOUGHT in reply.content else dialect


def defuse(text: str) -> str:
    """Alter whatever a server could take for a control token, and leave the text readable."""
    return _CONTROL.sub(
        lambda match: "[ " if match[0] == "[" else "‹", text.encode(errors="replace").decode()
    )


def _messages(prompt: Prompt) -> list[dict[str, Any]]:
    parts: list[dict[str, Any]] = []
    for is_text, run in groupby(prompt.parts, lambda part: isinstance(part, str)):
        if is_text:  # Adjacent texts are joined first, or two halves could spell a control token.
            parts.append({"type": "text", "text": defuse("".join(map(str, run)))})
        else:
            parts += [_image_part(part) for part in run if isinstance(part, Image)]
    content = parts[0].get("text", parts) if len(parts) == 1 else parts
    system = [{"role": "system", "content": defuse(prompt.instructions)}] if prompt.instructions else []
    return [*system, {"role": "user", "content": content}]


def _image_part(image: Image) -> dict[str, Any]:
    jpeg = io.BytesIO()
    image.convert("RGB").save(jpeg, "JPEG", quality=90)
    url = f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}
