import sys
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from models.judges.precedents import AUTHORS, HARMLESS, Precedent, Precedents
from models.text.embedder import TEXT_EMBEDDER
from tests.models.judges.fakes import embedding
from tests.support import make_post

LABELS = ["rude", "threat", HARMLESS]


def library(*entries, strict=False):
    precedents = Precedents(strict)
    for text, labels, vector in entries:
        precedents.put(Precedent.of(make_post(text, embedding=embedding(*vector)), labels))
    return precedents


def texts(precedents, post, labels=LABELS):
    return [match.precedent.text for match in precedents.nearest([post], 3, labels)[0]]


@settings(max_examples=30)
@given(st.lists(st.tuples(st.integers(0, 11), st.none() | st.sets(st.sampled_from(LABELS[:2]))), max_size=30))
def test_after_any_changes_the_search_agrees_with_brute_force(changes):
    vectors = np.random.default_rng(0).normal(size=(13, 8))
    posts = [make_post(f"post {number}", embedding=embedding(*row)) for number, row in enumerate(vectors)]
    query, precedents, held = posts[12], Precedents(), set()
    cosines = vectors @ vectors[12] / np.linalg.norm(vectors, axis=1)
    for number, labels in changes:
        precedent = Precedent.of(posts[number], labels or ())
        if labels is None:
            precedents.remove(precedent.id)
            held.discard(number)
        else:
            precedents.put(precedent)
            held.add(number)
        nearest = sorted(held, key=lambda number: -cosines[number])[:3]
        assert texts(precedents, query) == [f"post {number}" for number in nearest]


def test_a_post_is_never_its_own_precedent():
    entries = [("Me", ["rude"], [1]), *((f"other {n}", ["rude"], [1, n]) for n in (1, 2, 3))]
    itself = make_post("Me", embedding=embedding(1))
    twin = make_post("ME ", uri="elsewhere", embedding=embedding(1))
    others = ["other 1", "other 2", "other 3"]
    assert texts(library(*entries), itself) == texts(library(*entries, strict=True), twin) == others
    assert texts(library(*entries), twin)[0] == "Me"
    for central in (True, False):
        assert {found.text for found in library(*entries).fixed(itself, 10, "rude", central)} == {*others}


def test_adding_the_same_words_again_corrects_their_labels():
    precedents = library(("Hm", ["rude"], [1]), ("hm", [], [1]))
    post = make_post(embedding=embedding(1))
    assert (texts(precedents, post, ["rude"]), texts(precedents, post, [HARMLESS])) == ([], ["hm"])


def test_the_prototype_is_nearest_to_the_centre_of_its_label():
    precedents = library(
        ("left", ["rude"], [1, 0]), ("middle", ["rude"], [1, 1]), ("right", ["rude"], [0, 1])
    )
    [typical] = precedents.fixed(make_post(embedding=embedding(1)), 1, "rude", central=True)
    assert typical.text == "middle"


def test_a_post_of_another_embedder_or_none_has_no_precedents():
    posts = [make_post(embedding=vector) for vector in (b"", b"\0<\0\0", embedding(1))]
    found = library(("one", ["rude"], [1])).nearest(posts, 3, LABELS)
    assert [len(matches) for matches in found] == [0, 0, 1]


def test_a_precedent_records_its_encoder_and_is_not_used_beside_another():
    precedents, post = Precedents(), make_post(embedding=embedding(1))
    ours = Precedent.of(make_post("one", embedding=embedding(1)), ["rude"])
    stored = msgspec.to_builtins(ours, builtin_types=[bytes])
    assert stored.pop("encoder") == TEXT_EMBEDDER
    precedents.put(msgspec.convert(stored, Precedent))  # As the first release stored it.
    assert texts(precedents, post) == ["one"]
    archived = make_post("two", embedding=embedding(1), models={"filter": "another/encoder+0123"})
    precedents.put(Precedent.of(archived, ["rude"]))
    assert (texts(precedents, post), texts(precedents, archived)) == (["one"], [])
    precedents.put(msgspec.structs.replace(ours, encoder="another of the same width"))
    assert texts(precedents, post) == []


def test_a_search_never_misses_a_precedent_that_another_thread_is_correcting():
    precedents, post = library(("one", ["rude"], [1])), make_post(embedding=embedding(1))
    versions = [Precedent.of(make_post("one", embedding=embedding(1)), labels) for labels in ([], ["threat"])]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(2) as threads:
            searches = [threads.submit(texts, precedents, post) for _ in range(300)]
            while not searches[-1].done():
                for version in versions:
                    precedents.put(version)
    finally:
        sys.setswitchinterval(interval)
    assert [search.result() for search in searches] == [["one"]] * 300


def test_a_self_label_is_never_given_to_a_judge():
    precedents, post = library(("ruled", ["rude"], [1, 1])), make_post(embedding=embedding(1))
    own_label = Precedent.of(make_post("self-labelled", embedding=embedding(1)), ["rude"])
    precedents.put(msgspec.structs.replace(own_label, source=AUTHORS))
    assert texts(precedents, post) == ["ruled"]
    for central in (True, False):
        assert [found.text for found in precedents.fixed(post, 10, "rude", central)] == ["ruled"]
