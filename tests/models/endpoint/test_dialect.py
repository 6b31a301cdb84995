from contextlib import closing, contextmanager

import pytest
from structlog.testing import capture_logs

from models.chat import Prompt
from models.endpoint import Endpoint
from tests.models.endpoint.hosts import THOUGHT, gpt_5, ollama, responses_gateway, vllm
from tests.models.judges.fakes import chat_server, completion

ASK = Prompt("Rules.", ["a post"])
SCORED, CERTAIN = pytest.approx([0.8, 0.2]), [1, 0]


def says_yes(request):
    return completion("Yes", {"Yes": 0.8, "No": 0.2} if request.get("logprobs") else None)


@contextmanager
def connected(answer):
    with chat_server(answer) as server, closing(Endpoint(server.url, "m")) as model:
        yield server, model


@pytest.mark.parametrize(
    ("host", "probabilities"),
    [
        pytest.param(ollama(says_yes, thinking=True), SCORED, id="a thinking model on Ollama"),
        pytest.param(gpt_5(says_yes), SCORED, id="GPT-5.1"),
        pytest.param(gpt_5(says_yes, efforts=["minimal", "medium"]), CERTAIN, id="GPT-5"),
        pytest.param(responses_gateway(says_yes), SCORED, id="at least 16 tokens"),
        pytest.param(vllm(says_yes), SCORED, id="vLLM"),
        pytest.param(vllm(says_yes, THOUGHT), CERTAIN, id="a thought with no opening tag"),
        pytest.param(vllm(says_yes, THOUGHT, reasoning_parser=True), CERTAIN, id="a parsed thought"),
    ],
)
def test_each_server_gives_the_best_answer_that_it_can(host, probabilities):
    with connected(host) as (_, model):
        assert model.choose([ASK], ["yes", "no"]) == [probabilities]
        assert model.generate([ASK], 9) == ["Yes"]


def test_a_thought_that_never_ends_is_no_answer_even_if_it_opens_with_no():
    with connected(vllm(says_yes, THOUGHT)) as (server, model):
        server.answer = vllm(says_yes, THOUGHT * 100)
        assert model.choose([ASK], ["yes", "no"]) == model.generate([ASK], 9) == [None]


def test_a_long_winded_model_is_not_taken_for_a_thinking_one():
    with connected(lambda _: completion("Certainly, I", finish_reason="length")) as (server, model):
        assert model.generate([ASK], 9) == ["Certainly, I"]
        assert server.requests[-1]["max_tokens"] == 9


def test_vllm_is_told_to_put_verdicts_before_captions():
    with connected(vllm(says_yes, scheduling_policy="priority")) as (server, model):
        model.choose([ASK], ["yes", "no"])
        model.generate([ASK], 220)
        verdict, caption = server.requests[-2:]
        assert verdict["priority"] < caption["priority"]
        assert (verdict["top_logprobs"], "logprobs" in caption) == (20, False)


def test_what_was_negotiated_is_logged():
    with capture_logs() as logs, connected(gpt_5(says_yes)):
        [entry] = logs
    assert (entry["event"], entry["limit_field"]) == ("endpoint negotiated", "max_completion_tokens")
    assert entry["fields"] == {
        "reasoning_effort": "none",
        "temperature": 0,
        "logprobs": True,
        "top_logprobs": 5,
    }
