"""Answer functions for `chat_server` that behave as particular servers do. Each wraps a model's own."""

import re

from tests.models.judges.fakes import completion

THOUGHT = ["No", " problem", ",", " let", " me", " think", " about", " what", " is", " asked", "."] * 3


def error(message):
    return 400, {"error": {"message": message, "type": "invalid_request_error"}}


def ollama(answer, num_ctx=1_000_000, thinking=False):
    """After `openai/openai.go` and `server/prompt.go` in Ollama's source.

    Each part of a message becomes a message of its own. The oldest are dropped in silence until the rest
    fit the context, but the system message and the last always stay. A picture counts as 768 tokens.
    Unknown fields, such as `chat_template_kwargs`, are ignored.
    """

    def tokens(text):
        return len(re.findall(r" ?[^\W\d]+|.", text))  # As Qwen's tokenizer does, it splits digits.

    def serve(request):
        if thinking and request.get("reasoning_effort") != "none":
            if request["max_tokens"] < len(THOUGHT):
                return completion("", finish_reason="length")
            return completion(answer(request)["choices"][0]["message"]["content"], {"Okay": 0.9, "No": 0.1})
        *system, user = request["messages"]
        parts = [{"text": user["content"]}] if isinstance(user["content"], str) else list(user["content"])
        room = num_ctx - sum(tokens(message["content"]) for message in system)
        while (
            len(parts) > 1 and sum(tokens(part["text"]) if "text" in part else 768 for part in parts) > room
        ):
            parts.pop(0)
        return answer(request | {"messages": [*system, {"role": "user", "content": parts}]})

    return serve


def gpt_5(answer, efforts=("none", "low", "medium", "high")):
    """After OpenAI's guide to GPT-5.1 and 5.2, and its API's errors. GPT-5 itself has no effort `none`."""
    known = {"model", "messages", "max_completion_tokens", "reasoning_effort"}
    sampling = {"temperature", "logprobs", "top_logprobs"}

    def serve(request):
        effort = request.get("reasoning_effort", "medium")
        if "max_tokens" in request:
            return error("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
        if unknown := request.keys() - known - (sampling if effort == "none" else set()):
            return error(f"Unsupported parameter: {unknown.pop()!r}")
        if effort not in efforts:
            return error(f"Unsupported value: 'reasoning_effort' does not support {effort!r}.")
        if request.get("top_logprobs", 0) > 5:
            return error("Invalid value for 'top_logprobs': must be less than or equal to 5.")
        if request["max_completion_tokens"] < len(THOUGHT):
            return error("Could not finish the message because max_tokens or model output limit was reached.")
        return answer(request)

    return serve


def responses_gateway(answer):
    """A host that turns chat requests into OpenAI's Responses API, as OpenRouter does for Azure."""
    refusal = error("Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16.")
    return lambda request: refusal if request.get("max_tokens", 16) < 16 else answer(request)


def vllm(answer, thought=(), reasoning_parser=False, scheduling_policy="fcfs"):
    """After vLLM's `ChatCompletionRequest`, and the model card of Qwen's thinking models.

    Their chat template opens the thought whatever `enable_thinking` says, so only `</think>` is written.
    """

    def serve(request):
        if request.get("priority") and scheduling_policy != "priority":
            return error(f"Got priority {request['priority']} but Priority scheduling is not enabled.")
        if not thought:
            return answer(request)
        said, first = answer(request)["choices"][0]["message"]["content"], {thought[0]: 0.7, "Yes": 0.3}
        if request["max_tokens"] <= len(thought):
            begun = "".join(thought[: request["max_tokens"]])
            return completion(None if reasoning_parser else begun, first, finish_reason="length")
        return completion(said if reasoning_parser else f"{''.join(thought)}\n</think>\n\n{said}", first)

    return serve
