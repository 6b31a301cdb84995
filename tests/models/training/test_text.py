import numpy as np
import pytest
from safetensors.numpy import load_file

from models.heads.head import WEIGHTS, Head
from models.heads.ngrams import buckets, tf_idf
from models.heads.rule_choice import RULE_EXAMPLES
from models.text.encoder import MINILM
from models.training.text import corpus, recipes
from models.training.text.augment import variants
from models.training.text.corpus import LABELS, CorpusRow
from models.training.text.fit import fit_ngrams
from models.training.text.generate import generate
from models.training.text.rules import rule_embeddings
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
    rude, polite = (each.scores["rude"].logit for (each,) in head.score_windows([text for text, _ in kinds]))
    assert rude > 0 > polite


def test_n_grams_learn_a_word_in_other_spellings():
    texts = [f"{word} number {n}" for n in range(50) for word in ("numbskull", "gardening")]
    idf, weights = fit_ngrams(texts, [True, False] * 50)
    rude, polite = (tf_idf(each, idf) @ weights[each] for each in map(buckets, ["numbskulls", "gardener"]))
    assert rude > 0 > polite


def test_the_shipped_rule_examples_match_their_source():
    shipped, built = load_file(RULE_EXAMPLES), rule_embeddings()
    assert shipped.keys() == built.keys()
    assert all(np.all((shipped[rule] * built[rule]).sum(axis=1) > 0.95) for rule in built)


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_cache_of_states_is_rebuilt(tmp_path, damage):
    texts = ["one short text", "and another that is longer"]
    expected = cached_states(MINILM, texts, tmp_path)
    damage(min(tmp_path.iterdir()))
    assert all(map(np.array_equal, cached_states(MINILM, texts, tmp_path), expected))
