"""A `ChatModel` on any OpenAI-compatible server."""

import time
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from functools import cached_property
from hashlib import blake2b
from threading import Event, Lock

import httpx
import msgspec
import structlog
from cachetools import LRUCache
from PIL.Image import Image, new
from tenacity import RetryCallState, Retrying, retry_if_result, stop_after_attempt

from models.chat import Prompt
from models.endpoint.completion import Completion
from models.endpoint.concurrency import MOST, AdaptiveLimit
from models.endpoint.dialect import GREETING, Dialect, basic_dialects, refine
from streams.errors import Misconfigured, Unavailable

log = structlog.get_logger()

TIMEOUT_S = 120.0
TRIES = 5
FIRST_WAIT_S = 0.1
LONGEST_WAIT_S = 20.0
# An answer is quick if it takes less than this, plus this for each token that it may have.
QUICK_S, QUICK_TOKEN_S = 2.0, 0.05
RATE_LIMITED = {429, 529}
OVERLOADED = {*RATE_LIMITED, 408, 409, 502, 503, 504}
RETRIED = {*RATE_LIMITED, 409, 500, 502, 503}  # Not time-outs, of which each try could take minutes.
CHOICE_TOKENS = 4  # Some models open with a line break or with asterisks.
CACHED_ANSWERS = 2048


class _RateLimited(Unavailable):
    """This is never one prompt's fault, although a short greeting may fit the quota where it does not."""


class Endpoint:
    """Building one finds out what the server accepts, and may raise `Misconfigured` or `Unavailable`.

    Without a `model`, it takes the only one that the server lists.
    """

    def __init__(self, url: str, model: str | None = None, key: str | None = None) -> None:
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
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=MOST),
        )
        self.concurrency = AdaptiveLimit()
        self._threads = ThreadPoolExecutor(MOST, thread_name_prefix="endpoint")
        # A batch that meets an outage is sent again whole, and should not pay twice for its answers.
        self._answers: LRUCache[bytes, Completion] = LRUCache(CACHED_ANSWERS)
        self._answers_lock, self._second_try_lock = Lock(), Lock()
        self.name = model or self._only_model()
        self._dialect = self._negotiate()

    @cached_property
    def sees_images(self) -> bool:
        """False if a picture changes neither the answer nor the count of tokens, though words change that."""
        question = "What colour is this picture? Answer in one word."
        turns: list[list[str | Image]] = [["Hi"], [question], [new("RGB", (224, 224), "red"), question]]
        short, plain, shown = (self._ask(self._dialect.request(Prompt("", t), 8, False)) for t in turns)
        same_length = short.prompt_tokens < plain.prompt_tokens == shown.prompt_tokens
        return not (same_length and plain.content == shown.content)

    def choose(self, prompts: Sequence[Prompt], options: Sequence[str]) -> list[list[float] | None]:
        completions = self._complete_all(prompts, CHOICE_TOKENS, logprobs=True)
        return [completion.probabilities(options, self._dialect.thinks) for completion in completions]

    def generate(self, prompts: Sequence[Prompt], max_tokens: int) -> list[str | None]:
        completions = self._complete_all(prompts, max_tokens, logprobs=False)
        return [completion.answer(self._dialect.thinks) for completion in completions]

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._http.close()

    def _complete_all(self, prompts: Sequence[Prompt], max_tokens: int, logprobs: bool) -> list[Completion]:
        """The shortest answers go first: verdicts, then written reasons, then captions."""
        futures: list[Future[Completion]] = []
        failed = Event()

        def finished(future: Future[Completion]) -> None:
            if future.cancelled() or future.exception():
                failed.set()
            self.concurrency.release()

        blind = any(map(_has_pictures, prompts)) and not self.sees_images
        for prompt in self.concurrency.admit(prompts, priority=max_tokens):
            if failed.is_set():
                self.concurrency.release()
                break
            futures.append(self._threads.submit(self._complete, prompt, max_tokens, logprobs, blind))
            futures[-1].add_done_callback(finished)
        for future in wait(futures, return_when=FIRST_EXCEPTION).done:
            future.result()  # This raises a failure without waiting for the requests still in flight.
        return [future.result() for future in futures]

    def _complete(self, prompt: Prompt, max_tokens: int, logprobs: bool, blind: bool) -> Completion:
        if blind and _has_pictures(prompt):
            return Completion()  # Whatever the model said of the picture would be invented.
        body = self._dialect.request(prompt, max_tokens, logprobs)
        key = blake2b(body).digest()
        with self._answers_lock:
            if cached := self._answers.get(key):
                return cached
        started = time.monotonic()
        completion = self._ask(body)
        if (seconds := time.monotonic() - started) > TIMEOUT_S / 2:
            self.concurrency.overloaded()  # A slow server's queue must be cut before requests time out in it.
        else:
            self.concurrency.answered(quickly=seconds < QUICK_S + QUICK_TOKEN_S * max_tokens)
        if completion.answer(self._dialect.thinks):
            with self._answers_lock:
                self._answers[key] = completion
        return completion

    def _ask(self, body: bytes) -> Completion:
        """Give a prompt up, with an empty answer, if it fails twice while the server answers a greeting."""
        if isinstance(result := self._try(body), Unavailable):
            # One at a time, or a prompt that blocks the server could make the others fail beside it again.
            with self._second_try_lock:
                result = self._try(body)
        if isinstance(result, Unavailable):
            log.warning("endpoint rejects a prompt", failure=str(result))
            return Completion()
        return result

    def _try(self, body: bytes) -> Completion | Unavailable:
        """The failure is returned if it is this prompt's alone, and raised if a greeting fails too."""
        try:
            return self._read(self._post(body))
        except _RateLimited:
            raise
        except Unavailable as failure:
            self._read(self._post(self._dialect.request(GREETING, CHOICE_TOKENS, logprobs=True)))
            return failure

    def _post(self, body: bytes) -> httpx.Response:
        return self._send("POST", "chat/completions", body)

    def _send(self, method: str, path: str, body: bytes | None = None) -> httpx.Response:
        def send() -> httpx.Response:
            response = self._http.request(
                method, path, content=body, headers={"Content-Type": "application/json"}
            )
            if response.status_code in OVERLOADED:
                self.concurrency.overloaded()
            return response

        retrying = Retrying(
            retry=retry_if_result(lambda answer: answer.status_code in RETRIED),
            wait=_wait_s,
            stop=stop_after_attempt(TRIES),
            retry_error_callback=_last_response,
        )
        try:
            response = retrying(send)
        except httpx.RequestError as error:
            if isinstance(error, httpx.TimeoutException):
                self.concurrency.overloaded()
            raise Unavailable(f"{self._place}: {type(error).__name__}: {error}") from error
        if response.status_code in OVERLOADED:
            kind = _RateLimited if response.status_code in RATE_LIMITED else Unavailable
            raise kind(self._describe(response))
        return response

    def _read(self, response: httpx.Response) -> Completion:
        if not response.is_success:
            raise Unavailable(self._describe(response))
        try:
            completion = msgspec.json.decode(response.content, type=Completion)
        except ValueError:
            raise Unavailable(f"{self._place} answers with something other than a chat completion") from None
        if completion.error or completion.choice.finish_reason in ("abort", "error"):
            raise Unavailable(f"{self._place} gave up on a request")
        return completion

    def _only_model(self) -> str:
        response = self._send("GET", "models")
        if not response.is_success:
            raise self._startup_error(response)
        try:
            names = [str(entry["id"]) for entry in response.json()["data"]]
        except (ValueError, LookupError, TypeError):
            names = []
        if len(names) != 1:
            raise Misconfigured(f"{self._place} lists {len(names)} models: name one with the setting `model`")
        return names[0]

    def _negotiate(self) -> Dialect:
        refusals = []

        def greet(dialect: Dialect) -> Completion | None:
            response = self._post(dialect.request(GREETING, CHOICE_TOKENS, logprobs=True))
            if response.is_success:
                return self._read(response)
            refusals.append(response)
            return None

        for basic in basic_dialects(self.name):
            if reply := greet(basic):
                dialect = refine(basic, reply, greet)
                log.info("endpoint negotiated", device=self._place, **vars(dialect))
                return dialect
        raise self._startup_error(refusals[0])

    def _startup_error(self, response: httpx.Response) -> Exception:
        """Only here is the server quoted, as its answer to any later request could repeat a post."""
        message = self._describe(response)
        if response.status_code not in (401, 403):
            said = response.text.replace(self._key, "...") if self._key else response.text
            message += f": {' '.join(said.split())[:200]}"
        return Unavailable(message) if response.is_server_error else Misconfigured(message)

    def _describe(self, response: httpx.Response) -> str:
        hint = ": check the setting `endpoint_key`" if response.status_code in (401, 403) else ""
        return f"{self._place} answers {response.status_code} {response.reason_phrase}{hint}"


def _has_pictures(prompt: Prompt) -> bool:
    return not all(isinstance(part, str) for part in prompt.parts)


def _last_response(state: RetryCallState) -> httpx.Response:
    assert state.outcome
    response: httpx.Response = state.outcome.result()
    return response


def _wait_s(state: RetryCallState) -> float:
    asked = _last_response(state).headers.get("Retry-After", "")
    return min(int(asked), LONGEST_WAIT_S) if asked.isdecimal() else FIRST_WAIT_S * 2.0**state.attempt_number
