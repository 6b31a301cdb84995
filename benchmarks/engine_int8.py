"""What the int8 vision tower does to SmolVLM2's captions, beside what saving the photo once more does.

    python -m benchmarks.engine_int8 DATA/media --count 24

One changed word changes all that follow, so tokens are also compared one at a time, each after the fp32
caption up to there. The folder's manifest names each photo's subject.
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


def likeliest(engine, request, states, written):
    """The stock model's next token after each start of `written`, given the tower's `states`."""
    ids = torch.tensor([request.tokens + written[:-1]])
    encoder = engine.model.get_encoder("image").encoder
    encoder.forward = lambda **_: states
    logits = engine.model(input_ids=ids, **request.media, logits_to_keep=len(written), use_cache=False).logits
    del encoder.forward
    return logits[0].argmax(1)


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
        ("fp32", photos, False),
        ("int8", photos, True),
        ("JPEG 85", resaved, False),
    ]:
        engine, states = load_model(CPU_CAPTIONER, int8=int8), []
        assert int8 == ("int8" in engine.runner.features), "this machine does not take the int8 path"
        prompts = [captioner.prompt([picture]) for picture in pictures]
        decode, engine.codec.decode = engine.codec.decode, list
        encoder = engine.model.get_encoder("image").encoder
        started = time.process_time()
        with encoder.register_forward_hook(lambda _, __, output, states=states: states.append(output)):
            written = engine.generate(prompts, captioner.tokens)
        rate = 60 * count / (time.process_time() - started)
        exact, agreed = exact or written, []
        for prompt, seen, tokens in zip(prompts, states, exact, strict=True):
            agreed.append(
                likeliest(engine, engine.codec.encode(prompt), seen, tokens) == torch.tensor(tokens)
            )
        same = sum(own == other for own, other in zip(written, exact, strict=True))
        subjects = [row["subject"].lower().split()[-1] for row in rows]
        named = sum(word in decode(own).lower() for word, own in zip(subjects, written, strict=True))
        print(f"{name:9}{same:24}{torch.cat(agreed).float().mean():12.1%}{named:19}{rate:14.1f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("media", type=Path)
    parser.add_argument("--count", type=int, default=24)
    main(**vars(parser.parse_args()))
