import numpy as np
import pytest

from models.heads.head import WEIGHTS, Head
from models.text.encoder import MINILM
from models.text.normalise import normalise
from models.training.text import corpus, recipes
from models.training.text.corpus import CorpusRow
from models.training.text.generate import LABELS, generate
from models.training.text.states import cached_states
from tests.models.damage import DAMAGE


def test_generated_rows_are_filled_in_and_repeatable():
    rows = generate()
    assert rows == generate()
    assert {row.lang for row in rows} == {"en", "es", "ja", "pt", "de"}
    assert {label for row in rows for label in row.labels} == set(LABELS)
    assert [row.text for row in rows if set(row.text) & set("{}()|")] == []


def test_nothing_measured_is_trained_on(shared):
    training, aside = corpus.split(shared / "text" / "train")
    assert {row.id for row in training}.isdisjoint(row.id for row in aside)
    # Two people can write the same few words.
    generated = {normalise(row.text).strip(".!") for row in generate() if len(row.text.split()) > 5}
    measured = [row for path in (shared / "text" / "dev").glob("*.gz") for row in corpus.read(path)]
    assert generated.isdisjoint(normalise(row.text).strip(".!") for row in measured)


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
