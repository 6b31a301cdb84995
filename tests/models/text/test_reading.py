"""Normalising, cutting and encoding text."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from models.text.embedder import embed
from models.text.encoder import MINILM, MPNET, TOXIC_BERT, Encoder, load_encoder
from models.text.normalise import normalise
from models.text.sentences import phrases, sentences
from tests.models.damage import DAMAGE


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("I\u200bDI\u00adO\u2060T", "idiot"),
        ("ｉｄｉｏｔ 𝐈𝐃𝐈𝐎𝐓", "idiot idiot"),
        ("hi @Alice.bsky.social, see https://a.example/x?y=1 now", "hi @user, see [url] now"),
        ("mail a.b@c.example or did:plc:abc123", "mail [email] or [did]"),
        ("call 555-010-1234\n\ttoday", "call [phone] today"),
        ("https://a.example/死ね", "[url]死ね"),
        ("(kill) [your]self", "kill yourself"),
        ("I (really) mean (((them)))", "i (really) mean (((them)))"),
        ("lone \ud83d half", "lone half"),
    ],
)
def test_normalise(written, read):
    assert normalise(written) == read


@given(st.text(), st.data())
def test_an_invisible_character_changes_nothing(text, data):
    at = data.draw(st.integers(0, len(text)))
    assert normalise(text[:at] + "\u200d" + text[at:]) == normalise(text)


@given(st.lists(st.sampled_from(["word", " ", ". ", "\n", "。", "!", "\r\n", "x" * 290])).map("".join))
def test_sentences_are_short_substrings_that_miss_nothing(text):
    parts = sentences(text)
    assert all(part in text and 0 < len(part) <= 300 for part in parts)
    assert "".join("".join(parts).split()) == "".join(text.split())


def test_only_a_long_sentence_without_commas_is_cut_into_phrases():
    words = ["word"] * 30
    assert phrases(" ".join(words)) == ["word word word word"] * 7 + ["word word"]
    for ordinary in (" ".join(words[:20]), ", ".join(words), " ".join("s" * 60)):
        assert phrases(ordinary) == [ordinary]


@pytest.mark.parametrize("spec", [MINILM, MPNET, TOXIC_BERT], ids=str)
def test_int8_states_agree_with_transformers(spec):
    import torch
    from transformers import AutoModel, AutoTokenizer

    text = "the café by the river opens at nine, doesn't it?"
    [[window]] = load_encoder(spec).encode([text])
    [(ids, _, _)] = load_encoder(spec).tokenize(text)
    tokens = AutoTokenizer.from_pretrained(spec.repo)(text, return_tensors="pt")
    with torch.inference_mode():
        hidden = AutoModel.from_pretrained(spec.repo)(**tokens, output_hidden_states=True).hidden_states
    exact = torch.cat([hidden[layer][0] for layer in spec.layers], 1).numpy()
    assert list(ids) == tokens["input_ids"][0].tolist()
    assert np.linalg.norm(window.states - exact) < 0.2 * np.linalg.norm(exact)


@given(st.integers(0, 500))
def test_windows_cover_every_token(words):
    windows = list(load_encoder(MINILM).tokenize("cat " * words))
    assert len({start for _, _, starts in windows for start in starts}) == words
    assert all(len(ids) <= 128 for ids, _, _ in windows)


def test_a_cached_graph_gives_the_same_states_and_is_rebuilt_if_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def states():
        return Encoder(MINILM).encode(["a few words"])[0][0].states

    built = states()
    (file,) = (tmp_path / "skysieve").iterdir()
    written = file.stat().st_mtime_ns
    assert np.array_equal(states(), built)
    assert file.stat().st_mtime_ns == written
    for damage in DAMAGE:
        damage(file)
        assert np.array_equal(states(), built)


def test_typed_special_tokens_are_text():
    [(ids, _, _)] = load_encoder(MINILM).tokenize("a </s> b")
    assert ids.count(ids[-1]) == 1


def test_an_embedding_does_not_depend_on_its_batch():
    texts = ["the cat sat", "the dog ran", "the end came", "", "a much longer one " * 40]
    together = embed(texts)
    assert np.array_equal(together, np.concatenate([embed([text]) for text in texts]))
    assert np.linalg.norm(together, axis=1) == pytest.approx(1, abs=1e-5)
    assert embed([]).shape == (0, 384)


def test_embeddings_follow_meaning_across_languages():
    english, japanese, other = embed(["my dog loves the park", "うちの犬は公園が大好き", "taxes rose"])
    assert english @ japanese > english @ other + 0.4
