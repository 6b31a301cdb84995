import numpy as np
import pytest

from models.heads.head import WEIGHTS, Head
from models.text.encoder import MINILM
from models.training.text import corpus, recipes
from models.training.text.augment import variants
from models.training.text.corpus import LABELS, CorpusRow
from models.training.text.generate import generate
from models.training.text.states import cached_states
from models.training.text.written import written_posts
from tests.models.damage import DAMAGE


def test_generated_rows_are_filled_in_and_repeatable():
    rows = generate()
    assert rows == generate()
    assert {row.lang for row in rows} == {"en", "es", "ja", "pt", "de"}
    assert {label for row in rows for label in row.labels} == set(LABELS) - {"spam", "scam"}
    assert [row.text for row in rows if set(row.text) & set("{}()|")] == []


def test_written_posts_have_every_label_and_no_other():
    assert {label for row in written_posts() for label in row.labels} == set(LABELS)


def test_variants_keep_their_labels_and_are_repeatable():
    posts = written_posts()[:400]
    varied, by_id = list(variants(posts)), {post.id: post for post in posts}
    assert varied == list(variants(posts))
    assert {bool(row.labels) for row in varied} == {False, True}
    assert all(row.labels == by_id[row.id].labels and row.text != by_id[row.id].text for row in varied)


def test_nothing_measured_is_trained_on(shared):
    training, aside = corpus.split(shared / "text" / "train")
    assert {row.id for row in training}.isdisjoint(row.id for row in aside)
    # Two people can write the same few words.
    own = {row.text.lower().strip(".!") for row in generate() + written_posts() if len(row.text.split()) > 6}
    measured = [row for path in (shared / "text" / "dev").glob("*.gz") for row in corpus.read(path)]
    assert own.isdisjoint(row.text.lower().strip(".!") for row in measured)


@pytest.mark.parametrize("name", recipes.RECIPES)
def test_shipped_heads_match_their_recipes(name):
    meta, recipe = Head.load(WEIGHTS / f"{name}.safetensors").meta, recipes.RECIPES[name]
    assert (meta.encoder, meta.outputs, meta.adapters) == (recipe.encoder, recipe.outputs, ())


def test_training_learns_a_label(tmp_path):
    kinds = [("you are a fool", ("rude",)), ("lovely weather", ())]
    rows = [CorpusRow(str(n), *kinds[n % 2], LABELS, "en", "tiny") for n in range(1400)]
    head = recipes.train(recipes.RECIPES["filter"], [rows[:1200], [], rows[1200:]], tmp_path)
    states = cached_states(MINILM, [text for text, _ in kinds], tmp_path)
    rude, polite = (head.logits(each.astype(np.float32))[LABELS.index("rude")] for each in states)
    assert rude > 0 > polite


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_cache_of_states_is_rebuilt(tmp_path, damage):
    texts = ["one short text", "and another that is longer"]
    expected = cached_states(MINILM, texts, tmp_path)
    damage(min(tmp_path.iterdir()))
    assert all(map(np.array_equal, cached_states(MINILM, texts, tmp_path), expected))
