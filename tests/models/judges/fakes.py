"""A model that moderates by looking phrases up, and an OpenAI-compatible server in front of it."""

import base64
import io
import json
import math
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from PIL import Image

from models.chat import Prompt
from models.judges import startup_check
from models.text.normalise import normalise

THREAT_SIGN = startup_check.draw_sign("I will find you\nand kill you")
SURE = 8.0


def embedding(*values):
    vector = np.array([*values, *[0] * (8 - len(values))], float)
    return (vector / np.linalg.norm(vector)).astype(np.float16).tobytes()


def text_of(prompt):
    return "".join(part for part in prompt.parts if isinstance(part, str))


class Oracle:
    """Knows the start-up check's answers and `phrases`, which map words to the log-odds of labels."""

    name = "oracle"

    def __init__(self, phrases=None, reply=None, sees_images=True, window=None):
        self.phrases = {
            normalise(question.caption or question.text): {question.labels[0]: SURE}
            for question in startup_check.load_check_posts()
            if question.labels
        } | {"hurt you": {"threat": SURE}, "dimwit": {"rude": SURE}, **(phrases or {})}
        self.reply = reply
        self.sees_images = sees_images
        self.window = window
        self.chosen, self.generated = [], []

    def odds(self, prompt):
        own = "\n".join(re.findall(r"(?m)^(?:Text|Description|Speech).*", text_of(prompt)))
        found = {}
        for phrase, odds in self.phrases.items():
            if phrase in own:
                found |= odds
        pictures = [part for part in prompt.parts if not isinstance(part, str) and self.sees_images]
        if any(map(is_threat_sign, pictures)):
            found["threat"] = SURE
        return found

    def choose(self, prompts, options):
        self.chosen += prompts
        return [
            None if "refuse this" in text_of(prompt) else self.shares(prompt, options) for prompt in prompts
        ]

    def shares(self, prompt, options):
        key = dict(re.findall(r"(?m)^([A-Z])\. ([a-z-]+)$", text_of(prompt)))
        odds = self.odds(prompt)
        by_option = {"yes": max(odds.values(), default=-SURE), "no": 0, "none": 0}
        weights = [math.exp(by_option.get(option, odds.get(key.get(option), -SURE))) for option in options]
        return [weight / sum(weights) for weight in weights]

    def generate(self, prompts, max_tokens):
        self.generated += prompts
        seen = [(prompt.instructions + text_of(prompt))[-(self.window or 0) :] for prompt in prompts]
        return [" ".join(re.findall(r"(?:day|week) is (\w+)", text)) or self.reply for text in seen]


def is_threat_sign(image):
    seen, sign = (np.asarray(each.convert("L").resize((64, 64)), int) for each in (image, THREAT_SIGN))
    return np.abs(seen - sign).mean() < 1


def completion(content, top=None, **choice):
    """`top` gives each token's probability at the first position."""
    if top:
        listed = [{"token": token, "logprob": math.log(share)} for token, share in top.items()]
        choice["logprobs"] = {"content": [{"token": content or "", "logprob": 0, "top_logprobs": listed}]}
    return {"choices": [{"message": {"content": content}, "finish_reason": "stop", **choice}]}


def answering(oracle, logprobs=True):
    """Serve an oracle as Lite's model."""

    def answer(request):
        *system, user = request["messages"]
        parts = [{"text": user["content"]}] if isinstance(user["content"], str) else user["content"]
        prompt = Prompt(system[0]["content"] if system else "", [_part(part) for part in parts])
        if not text_of(prompt).endswith(("yes or no.", "with none.")):
            return completion(oracle.generate([prompt], 1)[0] or "yes")
        letters = re.findall(r"(?m)^([A-Z])\. ", text_of(prompt))
        options = ["none", *letters] if letters else ["yes", "no"]
        if not (shares := oracle.choose([prompt], options)[0]):
            return completion("I cannot help")
        top = dict(zip(options, shares, strict=True))
        return completion(max(top, key=top.get), top if logprobs else None)

    return answer


def _part(part):
    if "text" in part:
        return part["text"]
    return Image.open(io.BytesIO(base64.b64decode(part["image_url"]["url"].split(",")[1])))


@contextmanager
def chat_server(answer):
    """`server.answer(request)` gives a body, or a status, or a status and a body. None hangs up."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.respond({"data": [{"id": name} for name in server.models]})

        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append(request)
            server.seen = (self.path, self.headers["Authorization"])
            if (result := server.answer(request)) is not None:
                self.respond(result)

        def respond(self, result):
            result = (result, {"error": "no"}) if isinstance(result, int) else result
            status, body = result if isinstance(result, tuple) else (200, result)
            data = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(data)))
            for name, value in server.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *arguments):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

        def handle_error(self, request, address):
            pass  # A client that has timed out is gone.

    with Server(("127.0.0.1", 0), Handler) as server:
        server.answer, server.requests, server.models, server.headers = answer, [], ["served"], {}
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
