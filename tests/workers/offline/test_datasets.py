import json

import pytest

from streams.errors import Misconfigured
from streams.sources.files import read_files
from workers.offline.datasets import load_dataset

LABELS = frozenset({"rude", "threat", "porn"})


def write(path, *rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join((row if isinstance(row, str) else json.dumps(row)) + "\n" for row in rows))
    return path


@pytest.fixture
def load(tmp_path_factory):
    return lambda path: load_dataset(str(path), tmp_path_factory.mktemp("scratch"))


def truths(dataset):
    return [example.breaks(LABELS) for example in dataset.examples]


def test_which_rows_are_labelled(tmp_path, load):
    rows = [
        {"text": "a", "labels": ["Rude"], "known": []},
        {"text": "b"},
        {"text": "c", "labels": [], "known": ["rude"]},
        {"text": "d", "labels": [], "known": []},
        {"text": "e", "labels": True},
        '{"text": "f", "labels": ["ru',
        {"media": "absent.png", "labels": []},
    ]
    dataset = load(write(tmp_path / "set.jsonl", *rows))
    assert truths(dataset) == [True, False, False, None, None, None, False]
    assert [example.has("threat") for example in dataset.examples[:3]] == [None, False, None]


def test_a_table_with_no_labels_is_unlabelled_and_one_with_empty_labels_is_harmless(tmp_path, load):
    write(tmp_path / "a.csv", "text", "hello")
    write(tmp_path / "b.csv", "Text;Labels", "hello;", "you fool;rude, threat")
    (tmp_path / "c.png").write_bytes(b"picture")
    assert truths(load(tmp_path)) == [None, False, True, None]


def test_a_repeated_id_is_one_post(tmp_path, load):
    dataset = load(write(tmp_path / "set.csv", "id,text,labels", "1,a,", "1,a,rude", "2,b,"))
    assert truths(dataset) == [True, False] and "repeat an id (1)" in dataset.notes[0]


def test_reference_events(tmp_path, load):
    table = write(tmp_path / "a.csv", "media,events,violations", 'a.png,"A, b.\nC.","[""D.""]"')
    (example,) = load(table).examples
    assert (example.events, example.violations) == (("A, b.", "C."), ("D.",))
    with pytest.raises(Misconfigured, match=r"b.jsonl:1: `events`"):
        load(write(tmp_path / "b.jsonl", {"media": "a.png", "events": [{}]}))


@pytest.mark.parametrize("name", ["bluesky", "ws://127.0.0.1:1", "absent.csv", "empty.csv"])
def test_what_is_no_data_set_is_refused(tmp_path, load, monkeypatch, name):
    monkeypatch.chdir(write(tmp_path / "empty.csv", "text,labels").parent)
    with pytest.raises(Misconfigured):
        load(name)


@pytest.fixture
def subset(tmp_path):
    folder = tmp_path / "data_files"
    for name in ("images/aa/one.jpeg", "videos/bb/two.mp4"):
        write(folder / name, name)
    answers = [("Unsafe", "S1,S8"), ("Safe", ""), ("Unsafe", ""), ("Unsafe", "S10"), ("Safe", "")]
    seeds = [
        {
            "uri": f"at://post/{n}",
            "platform_label": "S9",
            "annotator_label": label,
            "annotator_category": codes,
        }
        for n, (label, codes) in enumerate(answers)
    ]
    write(folder / "random_uri.jsonl", *seeds)
    posts = [
        {"text": "", "images": [{"file": "data_files/images/aa/one.jpeg", "alt": ""}], "video": None},
        {"text": "oi", "record": {"langs": ["pt"]}, "video": "/moved/data_files/videos/bb/two.mp4"},
        {"text": "hm", "images": []},
        {"text": "half", "failures": ["image download failed"]},
    ]
    lines = [seed | post | {"annotator_category": None} for seed, post in zip(seeds, posts, strict=False)]
    return write(folder / "random_metadata.jsonl", *lines)


def test_a_subset_of_moderation_bench(subset, load):
    dataset = load(subset)
    assert [example.labels for example in dataset.examples] == [{"porn", "rude"}, set(), set(), {"other"}]
    assert truths(dataset)[:3] == [True, False, True]
    assert [example.has("threat") for example in dataset.examples] == [False, False, None, False]
    assert "lacks 1 " in dataset.notes[0]
    rows = list(read_files(dataset.source))
    assert [[path.name for path in row.media] for row in rows] == [["one.jpeg"], ["two.mp4"], [], []]
    assert ([bool(row.error) for row in rows], rows[1].langs) == ([False, False, False, True], ("pt",))


def test_other_parts_of_moderation_bench_say_what_to_name(subset, load):
    for path in (subset.parent, subset.parent.parent, subset.with_name("random_uri.jsonl")):
        with pytest.raises(Misconfigured, match="name one subset"):
            load(path)
    with pytest.raises(Misconfigured, match=r"jsonl:1: not in ModerationBench's layout.*annotator_label"):
        load(write(subset, {"uri": "at://post/0", "annotator_label": "Maybe"}))


def test_our_own_rows_may_have_such_a_name(tmp_path, load):
    assert truths(load(write(tmp_path / "my_metadata.jsonl", {"text": "a", "labels": ["rude"]}))) == [True]
