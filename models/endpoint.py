"""A `ChatModel` on any OpenAI-compatible server."""

from __future__ import annotations

import base64
import io
import math
import re
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from hashlib import blake2b
from itertools import groupby
from typing import Any

import httpx
import msgspec
import structlog
from PIL.Image import Image, new
from tenacity import RetryCallState, Retrying, retry_if_result, stop_after_attempt

from models.chat import Prompt
from streams.errors import Misconfigured, Unavailable

log = structlog.get_logger()

TIMEOUT_S = 120.0
TRIES = 5
FIRST_WAIT_S = 0.1
LONGEST_WAIT_S = 20.0
BUSY = {408, 409, 429, 502, 503, 504, 529}
CHOICE_TOKENS = 4  # Some models open with a line break or with asterisks.
THINKING_TOKENS = 2048
REMEMBERED = 2048

# Sent only to a server that accepts them.
EXTRAS: tuple[dict[str, Any], ...] = (
    {"temperature": 0},
    {"logprobs": True, "top_logprobs": 20},
    {"chat_template_kwargs": {"enable_thinking": False}},
)
GREETING = Prompt("", ["Reply with the word yes."])

# Servers read control tokens out of plain text: <|im_end|>, <start_of_turn>, <image>, </s>, [INST].
# A capitalised word, as in Shieldstral's <Query>, is a control token in no model family.
_CONTROL = re.compile(r"[<＜◁](?!/?[A-Z][a-z]+>)(?=\S)|\[(?=/?[a-z]?[A-Z_]{3,}\]|img-\d)")
_DEMURRAL = re.compile(r"\A\W*(?i:no)\W+(I\b|(?i:sorry))")  # "No, I can't help" acquits no one.
_THOUGHT = re.compile(r"\A\s*<think>.*?(</think>|\Z)", re.DOTALL)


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
    prompt_tokens: int = 0

    @property
    def text(self) -> str | None:
        if not self.message or self.message.refusal or self.finish_reason == "content_filter":
            return None
        return _THOUGHT.sub("", self.message.content or "").strip() or None


class _Usage(msgspec.Struct):
    prompt_tokens: int | None = None


class _Completion(msgspec.Struct):
    usage: _Usage | None = None
    choices: list[_Choice] | None = None
    error: Any = None


class Endpoint:
    """Learns what the server accepts when built, which raises `Misconfigured` or `Unavailable`.

    Without a `model`, it takes the one that the server lists.
    """

    def __init__(self, url: str, model: str | None = None, key: str | None = None, concurrency: int = 16):
        try:
            base = httpx.URL(url.rstrip("/").removesuffix("/chat/completions"))
        except httpx.InvalidURL:
            base = httpx.URL()
        if base.scheme not in ("http", "https") or not base.host:
            raise Misconfigured("setting endpoint: give a URL such as http://localhost:8000/v1")
        self._key = (key or "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise Misconfigured("setting endpoint_key: it holds characters that no key does")
        self._place = f"endpoint {base.scheme}://{base.netloc.decode()}"
        self._http = httpx.Client(
            base_url=base.copy_with(path="/v1") if base.path == "/" else base,
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=httpx.Timeout(TIMEOUT_S, connect=10),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=concurrency),
        )
        self._threads = ThreadPoolExecutor(concurrency, thread_name_prefix="endpoint")
        self._answers: OrderedDict[bytes, _Choice] = OrderedDict()
        self.name = model or self._only_model()
        self._extras: dict[str, Any] = {}
        self._limit = "max_tokens"
        self._headroom = 0
        self._negotiate()

    @cached_property
    def sees_images(self) -> bool:
        """False if a picture changes neither the answer nor the count of tokens, which words do change."""
        question = "What colour is this picture? Answer in one word."
        turns: list[list[str | Image]] = [["Hi"], [question], [new("RGB", (224, 224), "red"), question]]
        short, plain, shown = (self._ask(self._body(Prompt("", parts), 8)) for parts in turns)
        return not (
            short.prompt_tokens < plain.prompt_tokens == shown.prompt_tokens and plain.text == shown.text
        )

    def choose(self, prompts: Sequence[Prompt], options: Sequence[str]) -> list[list[float] | None]:
        choices = self._threads.map(lambda prompt: self._answer(prompt, CHOICE_TOKENS, scored=True), prompts)
        return [_probabilities(choice, options) for choice in choices]

    def generate(self, prompts: Sequence[Prompt], max_tokens: int) -> list[str | None]:
        choices = self._threads.map(lambda prompt: self._answer(prompt, max_tokens), prompts)
        return [choice.text for choice in choices]

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._http.close()

    def _answer(self, prompt: Prompt, max_tokens: int, scored: bool = False) -> _Choice:
        """A batch that meets one failure comes again whole, so recent answers are remembered."""
        if not all(isinstance(part, str) for part in prompt.parts) and not self.sees_images:
            return _Choice()  # Whatever it said of the picture would be invented.
        body = self._body(prompt, max_tokens, scored)
        key = blake2b(body).digest()
        choice = self._answers.get(key) or self._ask(body)
        if choice.text:
            self._answers[key] = choice
            if len(self._answers) > REMEMBERED:
                self._answers.popitem(last=False)
        return choice

    def _ask(self, body: bytes) -> _Choice:
        """A prompt is blamed only if it fails again and again while a greeting gets through."""
        for _ in range(2):
            if (response := self._post(body)).is_success:
                return self._read(response)
            if not (greeted := self._post(self._body(GREETING, CHOICE_TOKENS, scored=True))).is_success:
                raise Unavailable(self._complaint(greeted))
        log.warning("endpoint rejects a prompt", status=response.status_code)
        return _Choice()

    def _post(self, body: bytes) -> httpx.Response:
        return self._send("POST", "chat/completions", body)

    def _send(self, method: str, path: str, body: bytes | None = None) -> httpx.Response:
        retrying = Retrying(
            retry=retry_if_result(lambda answer: answer.status_code in BUSY or answer.is_server_error),
            wait=_wait,
            stop=stop_after_attempt(TRIES),
            retry_error_callback=_last,
        )
        try:
            response = retrying(
                self._http.request, method, path, content=body, headers={"Content-Type": "application/json"}
            )
        except httpx.RequestError as error:
            raise Unavailable(f"{self._place}: {type(error).__name__}: {error}") from error
        if response.status_code in BUSY:
            raise Unavailable(self._complaint(response))
        return response

    def _read(self, response: httpx.Response) -> _Choice:
        try:
            completion = msgspec.json.decode(response.content, type=_Completion)
        except ValueError:
            raise Unavailable(f"{self._place} answers with something other than a chat completion") from None
        choice = completion.choices[0] if completion.choices else _Choice()
        if completion.error or choice.finish_reason in ("abort", "error"):
            raise Unavailable(f"{self._place} gave up on a request")
        choice.prompt_tokens = (completion.usage and completion.usage.prompt_tokens) or 0
        return choice

    def _body(self, prompt: Prompt, max_tokens: int, scored: bool = False) -> bytes:
        # Neighbours are joined first, or two halves could spell a control token.
        parts: list[str | Image] = []
        for is_text, run in groupby(prompt.parts, lambda part: isinstance(part, str)):
            parts.extend([defuse("".join(map(str, run)))] if is_text else run)  # noqa: B031
        content = parts[0] if len(parts) == 1 and isinstance(parts[0], str) else list(map(_part, parts))
        system = [{"role": "system", "content": defuse(prompt.instructions)}] if prompt.instructions else []
        return msgspec.json.encode(
            {
                "model": self.name,
                "messages": [*system, {"role": "user", "content": content}],
                self._limit: max_tokens + self._headroom,
                **{name: value for name, value in self._extras.items() if scored or "logprobs" not in name},
            }
        )

    def _only_model(self) -> str:
        response = self._send("GET", "models")
        if not response.is_success:
            raise self._rejection(response)
        try:
            names = [str(entry["id"]) for entry in response.json()["data"]]
        except (ValueError, LookupError, TypeError):
            names = []
        if len(names) != 1:
            raise Misconfigured(f"{self._place} lists {len(names)} models: name one with the setting `model`")
        return names[0]

    def _negotiate(self) -> None:
        def greet(extras: dict[str, Any]) -> httpx.Response:
            self._extras = extras
            return self._post(self._body(GREETING, CHOICE_TOKENS, scored=True))

        response = greet({})
        if "max_completion_tokens" in response.text and not response.is_success:
            self._limit, self._headroom = "max_completion_tokens", THINKING_TOKENS
            response = greet({})
        if not response.is_success:
            raise self._rejection(response)
        accepted: dict[str, Any] = {}
        for extra in EXTRAS:
            if (trial := greet(accepted | extra)).is_success:
                accepted, response = accepted | extra, trial
        choice = self._read(response)
        if choice.text is None and choice.finish_reason == "length":
            self._headroom = THINKING_TOKENS
        # After a train of thought, the first token's odds say nothing of the answer.
        self._extras = {
            name: value for name, value in accepted.items() if not (self._headroom and "logprobs" in name)
        }

    def _rejection(self, response: httpx.Response) -> Exception:
        kind = Unavailable if response.is_server_error else Misconfigured
        return kind(self._complaint(response, quote=True))

    def _complaint(self, response: httpx.Response, quote: bool = False) -> str:
        """Only answers to our own greeting are quoted: any other could echo a post."""
        complaint = f"{self._place} answers {response.status_code} {response.reason_phrase}"
        if response.status_code in (401, 403):
            return f"{complaint}: check the setting `endpoint_key`"
        said = response.text.replace(self._key, "...") if self._key else response.text
        return f"{complaint}: {' '.join(said.split())[:200]}" if quote else complaint


def defuse(text: str) -> str:
    """Spoil whatever a server could take for a control token, and leave the text readable."""
    return _CONTROL.sub(
        lambda match: "[ " if match[0] == "[" else "‹", text.encode(errors="replace").decode()
    )


def _part(part: str | Image) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    jpeg = io.BytesIO()
    part.convert("RGB").save(jpeg, "JPEG", quality=90)
    url = f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def _last(state: RetryCallState) -> httpx.Response:
    assert state.outcome
    response: httpx.Response = state.outcome.result()
    return response


def _wait(state: RetryCallState) -> float:
    asked = _last(state).headers.get("Retry-After", "")
    return min(int(asked), LONGEST_WAIT_S) if asked.isdecimal() else FIRST_WAIT_S * 2.0**state.attempt_number


def _option(word: str, options: Sequence[str]) -> int | None:
    """The option that a token spells, or that it alone can be the start of."""
    word = word.strip().strip("▁Ġ*\"'`([").casefold()
    folded = [option.casefold() for option in options]
    if word in folded:
        return folded.index(word)
    begun = [index for index, option in enumerate(folded) if len(word) >= 3 and option.startswith(word)]
    return begun[0] if len(begun) == 1 else None


def _probabilities(choice: _Choice, options: Sequence[str]) -> list[float] | None:
    word = re.match(r"\W*([\w'’]+)", choice.text or "")
    if not word or _DEMURRAL.search(choice.text or "") or (chosen := _option(word[1], options)) is None:
        return None
    tokens = (choice.logprobs and choice.logprobs.content) or []
    first = next((token for token in tokens if re.search(r"[^\W_]", token.token)), None)
    listed = [
        (_option(token.token, options), math.exp(min(token.logprob, 0)))
        for token in (first and first.top_logprobs) or []
        if token.logprob is not None
    ]
    masses = [sum(mass for option, mass in listed if option == index) for index in range(len(options))]
    if len(listed) < 2 or not masses[chosen]:
        return [float(index == chosen) for index in range(len(options))]
    # An option that missed the list is unlikely, not impossible: together they get its last entry's share.
    unlisted = min(mass for _, mass in listed) / len(options)
    masses = [mass or unlisted for mass in masses]
    return [mass / sum(masses) for mass in masses]
