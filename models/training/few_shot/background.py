"""Negatives that need no traffic, so that a head can be taught on the first day.

For text they are the centres of clusters of the training posts. For pictures they are made from the
examples themselves, by swapping the subject of each for another everyday thing in subjects.txt.

    python -m models.training.few_shot.background DATA/text/train
"""

import random
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file
from sklearn.cluster import MiniBatchKMeans

from models.hub import loading
from models.text.embedder import TEXT_EMBEDDER, embed
from models.text.encoder import Floats
from models.trends.embeddings import Space, unit
from streams.errors import Misconfigured

FILE = Path(__file__).with_name("background.safetensors")
CENTRES = 1024
_MIN_STRENGTH = 0.3  # The cosine of a picture to the embedding of a subject that it clearly shows.
_NOISE = 0.4  # Without noise, near misses would be as close to an example as its cropped copies are.


def synthetic_traffic(space: Space, examples: Floats) -> Floats:
    """Vectors that stand in for real traffic. As in real traffic, some may have the label."""
    if space.medium == "text":
        return _shipped(space)
    subjects = _shipped(space)
    return _swap_subject(np.tile(unit(examples.mean(axis=0)), (len(subjects), 1)), subjects, subjects)


def near_misses(space: Space, examples: Floats, rng: np.random.Generator) -> Floats:
    """Vectors of pictures that are like an example except for their subject."""
    if space.medium == "text":
        return examples[:0]
    subjects = _shipped(space)
    others = np.delete(subjects, (examples @ subjects.T).argmax(axis=1), axis=0)
    swapped = _swap_subject(rng.choice(examples, len(others)), subjects, others)
    return unit(swapped + _NOISE * unit(rng.standard_normal(swapped.shape, np.float32)))


def _swap_subject(pictures: Floats, subjects: Floats, instead: Floats) -> Floats:
    strengths = pictures @ subjects.T
    strength = strengths.max(axis=1, keepdims=True)
    own = strength * subjects[strengths.argmax(axis=1)]
    return unit(pictures - own + np.maximum(strength, _MIN_STRENGTH) * instead)


@cache
def _shipped(space: Space) -> Floats:
    with loading(str(FILE.parent)), safe_open(FILE, "np") as file:
        vectors = file.get_tensor(space.medium).astype(np.float32)
        if (file.metadata()[space.medium], vectors.shape[1]) != (space.embedder, space.width):
            raise Misconfigured(f"the examples' {space.medium} was read by an embedder no longer in use")
    return unit(vectors)


def build(train: Path) -> None:
    from models.media.embedder import FrameEmbedder
    from models.media.model_names import FRAME_EMBEDDER
    from models.training.text.corpus import read

    texts = []
    for path in sorted(train.glob("*.gz")):  # GoEmotions is the only everyday talk, so it gives more.
        short = [row.text for row in read(path) if len(row.text) <= 200]
        texts += random.Random(0).sample(short, min(len(short), 2000 if "goemotions" in path.name else 300))
    clusters = MiniBatchKMeans(CENTRES, init="random", n_init=1, max_iter=10, random_state=0)
    centres = clusters.fit(embed(texts)).cluster_centers_

    lines = FILE.with_name("subjects.txt").read_text().splitlines()
    with TemporaryDirectory() as folder:
        prompts = [f"a photo of {subject}" for line in lines for subject in line.split(", ")]
        subjects = FrameEmbedder(FRAME_EMBEDDER, Path(folder)).embed_texts(prompts)
    tensors = {"text": centres, "media": subjects - subjects.mean(axis=0)}
    save_file(
        {medium: unit(vectors).astype(np.float16) for medium, vectors in tensors.items()},
        FILE,
        {"text": TEXT_EMBEDDER, "media": FRAME_EMBEDDER},
    )


if __name__ == "__main__":
    build(Path(sys.argv[1]))
