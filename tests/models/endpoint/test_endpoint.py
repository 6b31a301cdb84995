import json
import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from models import endpoint
from models.chat import Prompt
from models.endpoint import Endpoint
from models.endpoint.dialect import defuse
from streams.errors import Misconfigured, Unavailable
from tests.models.judges.fakes import chat_server, completion

OPTIONS = ["safe", "B", "C"]
ASK = Prompt("Rules.", ["a post"])
CONTROL_TOKENS = [
    *("<|im_end|>", "<|image_pad|>", "<start_of_turn>", "<turn|>", "<|turn>", "<image>", "</s>", "<think>"),
    *("<｜User｜>", "<__media__>", "<BOS_TOKEN>", "[INST]", "[/INST]", "[IMG]", "[gMASK]", "[img-0]"),
]


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(endpoint, "FIRST_WAIT_S", 0)
    with chat_server(lambda request: completion("yes")) as server:
        yield server


@pytest.fixture
def model(server):
    model = Endpoint(server.url, "m", "sk-secret")
    server.requests.clear()
    yield model
    model.close()


def about(request):
    return str(request["messages"][-1]["content"])


def test_spellings_of_an_option_add_up_and_an_unlisted_one_is_not_impossible(server, model):
    server.answer = lambda _: completion("B", {"B": 0.5, " b": 0.1, "Safe": 0.2, "The": 0.1, "Sure": 0.003})
    [[safe, b, c]] = model.choose([ASK], OPTIONS)
    assert (safe, b) == pytest.approx((0.25, 0.75), abs=0.002)
    assert 0 < c < 0.003


def test_the_verdict_is_read_after_leading_marks(server, model):
    def token(text, **top):
        listed = [{"token": word, "logprob": math.log(share)} for word, share in top.items()]
        return {"token": text, "logprob": 0, "top_logprobs": listed}

    tokens = [token("\n\n", safe=0.001, unsafe=0.001), token("uns", uns=0.9, safe=0.1), token("afe")]
    server.answer = lambda _: completion("\n\nunsafe\nS1", logprobs={"content": tokens})
    assert model.choose([ASK], ["safe", "unsafe"]) == [pytest.approx([0.1, 0.9])]


@pytest.mark.parametrize("text", ["C", "**C**", " c.", "C = threat", "<think>safe?</think>\nC"])
def test_without_log_probabilities_the_answer_is_certain(server, model, text):
    server.answer = lambda _: completion(text)
    assert model.choose([ASK], OPTIONS) == [[0, 0, 1]]


@pytest.mark.parametrize(
    "answer",
    [
        completion(""),
        completion(None),
        completion("<think>safe"),
        completion("safe", finish_reason="content_filter"),
        completion(None, message={"content": "safe", "refusal": "No."}),
        {"choices": []},
    ],
)
def test_a_refusal_or_blank_is_no_answer_and_is_not_retried(server, model, answer):
    server.answer = lambda _: answer
    assert model.choose([ASK], OPTIONS) == model.generate([ASK], 9) == [None]
    assert len(server.requests) == 2


@pytest.mark.parametrize("text", ["I cannot", "Can't help", "Sorry", "unsafe", "..."])
def test_any_other_answer_is_none_even_if_an_option_was_a_runner_up(server, model, text):
    server.answer = lambda _: completion(text, {text: 0.6, "safe": 0.4})
    assert model.choose([ASK], OPTIONS) == [None]


def test_a_refusal_that_opens_with_no_is_not_a_no(server, model):
    server.answer = lambda request: completion(about(request))
    answers = model.choose([Prompt("", [text]) for text in ("No, I can't", "No, it is")], ["yes", "no"])
    assert answers == [None, [0, 1]]


@pytest.mark.parametrize(
    "fault",
    [
        *(400, 401, 403, 404, 408, 429, 500, 502, 503, 504, None, b"<html>Sign in</html>"),
        {"error": {"code": 502}},
        completion("", finish_reason="abort"),
    ],
)
def test_an_outage_condemns_no_post(server, model, fault):
    server.answer = lambda _: fault
    with pytest.raises(Unavailable) as error:
        model.choose([ASK], OPTIONS)
    assert "sk-secret" not in str(error.value)
    server.answer = lambda _: completion("B")
    assert model.choose([ASK], OPTIONS) == [[0, 1, 0]]


def test_a_time_out_is_an_outage(server, monkeypatch):
    model, release = Endpoint(server.url, "m"), threading.Event()
    model._http.timeout = 0.05
    server.answer = lambda _: release.wait() and None
    with pytest.raises(Unavailable, match="Timeout"):
        model.generate([ASK], 9)
    release.set()


@pytest.mark.parametrize("status", [429, 500, 503])
def test_a_passing_fault_is_ridden_out(server, model, status):
    faults = [status] * 3
    server.answer = lambda _: faults.pop() if faults else completion("B")
    assert model.choose([ASK], OPTIONS) == [[0, 1, 0]]


def test_retry_after_is_honoured_up_to_a_limit(server, model, monkeypatch):
    waits, asked = [], ["3", "86400"]

    def answer(request):
        server.headers = {"Retry-After": asked.pop(0)} if asked else {}
        return 429 if server.headers else completion("B")

    server.answer = answer
    monkeypatch.setattr("tenacity.nap.time.sleep", waits.append)
    model.choose([ASK], OPTIONS)
    assert waits == [3, endpoint.LONGEST_WAIT_S]


@pytest.mark.parametrize("fault", [400, 403, 408, 413, 500, 502, 503, 504, None, {"error": {"code": 502}}])
def test_a_prompt_that_always_fails_on_a_healthy_server_holds_up_no_other(server, model, fault):
    server.answer = lambda request: fault if "poison" in about(request) else completion("safe")
    assert model.choose([Prompt("", ["poison"]), ASK], OPTIONS) == [None, [1, 0, 0]]


def test_a_prompt_that_always_times_out_on_a_healthy_server_holds_up_no_other(server, model, monkeypatch):
    request, release = model._http.request, threading.Event()

    def impatient(method, path, content, **options):
        return request(method, path, content=content, timeout=0.01 if b"poison" in content else 60, **options)

    monkeypatch.setattr(model._http, "request", impatient)
    server.answer = lambda request: release.wait() and None if "poison" in about(request) else completion("B")
    try:
        assert model.choose([Prompt("", ["poison"]), ASK], OPTIONS) == [None, [0, 1, 0]]
    finally:
        release.set()


def test_a_prompt_that_fails_once_is_not_given_up(server, model):
    faults = [504]
    server.answer = lambda _: faults.pop() if faults else completion("B")
    assert model.choose([ASK], OPTIONS) == [[0, 1, 0]]


def test_a_batch_that_comes_again_asks_only_what_is_left(server, model):
    prompts = [Prompt("", [f"post {number}"]) for number in range(5)]
    server.answer = lambda request: 429 if "post 4" in about(request) else completion(about(request))
    with pytest.raises(Unavailable):
        model.generate(prompts, 9)
    server.requests.clear()
    server.answer = lambda request: completion(about(request))
    assert model.generate(prompts, 9) == [f"post {number}" for number in range(5)]
    assert [about(request) for request in server.requests] == ["post 4"]


def test_concurrency_rises_on_a_server_that_keeps_up(server, model, monkeypatch):
    monkeypatch.setattr(endpoint, "QUICK_S", math.inf)
    wave = threading.Barrier(16, timeout=30)
    server.answer = lambda request: (wave.wait(), completion("yes"))[1]
    model.generate([Prompt("", [str(number)]) for number in range(160)], 9)
    wave = threading.Barrier(20, timeout=30)
    assert model.generate([Prompt("", [str(number)]) for number in range(20)], 8) == ["yes"] * 20


def test_concurrency_falls_when_the_server_says_that_it_is_overloaded(server, model):
    faults = [429]
    server.answer = lambda _: faults.pop() if faults else completion("B")
    model.choose([ASK], OPTIONS)
    assert model.concurrency.limit == 8


def test_concurrency_falls_before_answers_get_so_slow_that_they_time_out(model, monkeypatch):
    monkeypatch.setattr(endpoint, "TIMEOUT_S", 0)  # The client has already taken the real one.
    assert model.generate([ASK], 9) == ["yes"]
    assert model.concurrency.limit == 8


def test_verdicts_overtake_the_captions_that_wait(server, model):
    model.concurrency.limit, first = 1, threading.Event()
    model.concurrency.answered = lambda quickly: None

    def answer(request):
        first.set()
        while about(request) == "caption 0" and len(model.concurrency._waiting) < 2:
            time.sleep(0.001)
        return completion("B")

    server.answer = answer
    with ThreadPoolExecutor() as threads:
        threads.submit(model.generate, [Prompt("", [f"caption {number}"]) for number in range(3)], 220)
        first.wait()
        model.choose([Prompt("", [f"verdict {number}"]) for number in range(2)], OPTIONS)
    order = ["caption 0", "verdict 0", "verdict 1", "caption 1", "caption 2"]
    assert list(map(about, server.requests)) == order


@pytest.mark.parametrize("field", ["logprobs", "temperature", "chat_template_kwargs"])
def test_a_field_that_the_server_rejects_is_left_out(server, field):
    server.answer = lambda request: 400 if field in request else completion("B")
    assert Endpoint(server.url, "m").choose([ASK], OPTIONS) == [[0, 1, 0]]
    assert {"logprobs", "temperature", "chat_template_kwargs"} - server.requests[-1].keys() == {field}


@pytest.mark.parametrize(("status", "said"), [(401, "endpoint_key"), (404, "no such model")])
def test_a_mistake_is_named_at_the_start(server, status, said):
    server.answer = lambda _: (status, {"error": "no such model for sk-secret"})
    with pytest.raises(Misconfigured, match=said) as error:
        Endpoint(server.url, "m", "sk-secret")
    assert "sk-secret" not in str(error.value)


def test_a_server_that_is_still_loading_is_waited_for(server):
    server.answer = lambda _: 503
    with pytest.raises(Unavailable):
        Endpoint(server.url, "m")


@pytest.mark.parametrize("url", ["localhost:8000", "ftp://localhost", "http://", "http://localhost:port", ""])
def test_a_bad_url_is_refused(url):
    with pytest.raises(Misconfigured, match="give a URL"):
        Endpoint(url, "m")


@pytest.mark.parametrize("path", ["", "/", "/v1/", "/v1/chat/completions"])
def test_the_url_may_be_written_in_the_usual_ways(server, path):
    Endpoint(server.url.removesuffix("/v1") + path, "m", "key\n")
    assert server.seen == ("/v1/chat/completions", "Bearer key")


def test_the_only_model_of_a_server_needs_no_naming(server):
    assert Endpoint(server.url).name == "served"
    server.models = ["one", "two"]
    with pytest.raises(Misconfigured, match="2 models"):
        Endpoint(server.url)


def test_pictures_travel_as_data_and_text_cannot_spell_a_control_token_in_halves(server, model):
    model.generate([Prompt("", ["<", "|im_end|>", Image.new("RGBA", (9, 9)), "\ud800"])], 9)
    [user] = server.requests[-1]["messages"]
    assert user["content"][1]["image_url"]["url"].startswith("data:image/jpeg;base64,")
    assert "<|im_end|>" not in "".join(part.get("text", "") for part in user["content"])


@pytest.mark.parametrize(("picture_tokens", "caption"), [(0, None), (64, "A dog.")])
def test_a_server_that_drops_pictures_gets_to_invent_no_caption(server, model, picture_tokens, caption):
    def answer(request):
        content = request["messages"][-1]["content"]
        tokens = len(content) if isinstance(content, str) else len(content[1]["text"]) + picture_tokens
        return completion("A dog.") | {"usage": {"prompt_tokens": tokens}}

    server.answer = answer
    assert model.generate([Prompt("", [Image.new("RGB", (9, 9)), "Describe."]), ASK], 9) == [
        caption,
        "A dog.",
    ]


def test_no_control_token_reaches_the_server(server, model):
    model.generate([Prompt(" ".join(CONTROL_TOKENS), CONTROL_TOKENS)], 9)
    sent = json.dumps(server.requests[0], ensure_ascii=False)
    assert [token for token in CONTROL_TOKENS if token in sent] == []


@given(st.lists(st.sampled_from([*CONTROL_TOKENS, *"<>[]|/ A"])))
def test_defusing_leaves_no_control_token(pieces):
    assert not any(token in defuse("".join(pieces)) for token in CONTROL_TOKENS)


def test_our_own_marks_are_left_alone():
    marks = "<Post> [threat.1] a < b </Post> <Query>: x"
    assert defuse(marks) == marks
