import numpy as np

from models.heads.head import load_heads
from models.text.embedder import TEXT_EMBEDDER, WIDTH
from models.trends.embeddings import Space, embeddings, matrix, vectors_in
from tests.support import make_post


def test_every_finite_float16_is_widened_exactly():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    finite = halves[np.isfinite(halves)]
    assert matrix([finite.tobytes()], 2).tobytes() == finite.astype(np.float32).tobytes()


def test_a_text_vector_from_another_encoder_of_the_same_width_is_not_compared():
    ours, other = (
        make_post(embedding=bytes(2 * WIDTH), models={"filter": name})
        for name in (load_heads()["filter"].name, "another/encoder+0a1b2c3d")
    )
    space = Space("text", TEXT_EMBEDDER, WIDTH)
    assert vectors_in(space, [other, ours])[0] == [ours]
    assert embeddings(other, "text")[0].space != embeddings(ours, "text")[0].space == space
