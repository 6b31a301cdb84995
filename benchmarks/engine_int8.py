"""What int8 does to SmolVLM2's captions, beside what saving the photo once more does.

    python -m benchmarks.engine_int8 DATA/media --count 24

One changed word changes all that follow, so tokens are also compared one at a time, each after the stock
caption (fp32 or bf16) up to there. The folder's manifest names each photo's subject.
"""

import argparse
import io
import json
import random
import time
from pathlib import Path

import torch
from PIL import Image

from models.engine.load import load_model
from models.media.captioner import Captioner
from models.policy import load_policy
from tests.media import encoded
from workers.resources.models import CPU_CAPTIONER


def agreement(engine, prompts, captions):
    """The share of the captions' tokens that the engine would choose, each after the caption up to there."""
    agreed = []
    for prompt, caption in zip(prompts, captions, strict=True):
        request = engine.codec.encode(prompt, len(caption))
        request.slots = range(len(request.tokens) + len(caption))
        for token in caption:
            agreed.append(engine.runner.generate_step([request]) == [[token]])
            request.output.append(token)
    return sum(agreed) / len(agreed)


@torch.inference_mode()
def main(media, count):
    rows = [json.loads(line) for line in (media / "manifest.jsonl").read_text().splitlines()]
    rows = random.Random(0).sample([row for row in rows if row["kind"] == "photo"], count)
    photos = [Image.open(media / row["file"]).convert("RGB") for row in rows]
    resaved = [Image.open(io.BytesIO(encoded(photo, "JPEG", quality=85))) for photo in photos]
    captioner, exact = Captioner.of(load_policy(), small=True), None
    print(
        f"{count} photos{'same caption':>24}{'same token':>12}{'names the subject':>19}{'a CPU minute':>14}"
    )
    for name, pictures, int8 in [
        ("stock", photos, False),
        ("int8", photos, True),
        ("JPEG 85", resaved, False),
    ]:
        engine = load_model(CPU_CAPTIONER, int8=int8)
        assert int8 == ("int8" in engine.runner.features), "this machine does not take the int8 path"
        prompts = [captioner.prompt([picture]) for picture in pictures]
        decode, engine.codec.decode = engine.codec.decode, list
        started = time.process_time()
        written = engine.generate(prompts, captioner.tokens)
        rate = 60 * count / (time.process_time() - started)
        agreed = agreement(engine, prompts, exact) if exact else 1
        exact = exact or written
        same = sum(own == other for own, other in zip(written, exact, strict=True))
        subjects = [row["subject"].lower().split()[-1] for row in rows]
        named = sum(word in decode(own).lower() for word, own in zip(subjects, written, strict=True))
        print(f"{name:9}{same:24}{agreed:12.1%}{named:19}{rate:14.1f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("media", type=Path)
    parser.add_argument("--count", type=int, default=24)
    main(**vars(parser.parse_args()))
