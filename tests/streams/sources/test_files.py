import csv
import gzip
import json
import os
from pathlib import Path

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from streams.errors import Misconfigured
from streams.sources import files
from streams.sources.files import check_source, media_kind, read_files


@pytest.fixture
def write(tmp_path):
    def write(name, content=""):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def rows(write):
    return lambda name, content: list(read_files(write(name, content)))


JSONL = (
    '{"id": "007", "text": "café, ok", "labels": ["rude", "threat"]}\n{"id": "1e5", "text": "two\\nlines"}\n'
)
CSV = 'id,text,labels\n007,"café, ok",rude;threat\n1e5,"two\nlines",\n'
POSTS = [json.loads(line) for line in JSONL.splitlines()]
SAVED = {
    "array.json": json.dumps(POSTS),
    "indented.json": "\ufeff" + json.dumps(POSTS, indent=2).replace("\n", "\r\n"),
    "post-a-line.json": "[" + ",\n".join(JSONL.splitlines()) + "]",
    "wrapped.json": json.dumps({"cursor": "3", "tags": [], "posts": POSTS}),
    "wrapped-post-a-line.json": '{"posts": [\n' + ",\n".join(JSONL.splitlines()) + "\n]}",
    "long-line.json.gz": gzip.compress(json.dumps(POSTS).replace("[{", "[" + " " * 10**6 + "{").encode()),
    "clean.csv": CSV,
    "bom-crlf.CSV": "\ufeff" + CSV.replace("\n", "\r\n"),
    "old-mac.csv": CSV.replace("\n", "\r"),
    "semicolons.csv": 'sep=;\nID;Text;Labels\n007;café, ok;Rude, THREAT\n;;\n\n1e5;"two\nlines"\n',
    "tabs.tsv": 'id\ttext\tlabels\n007\tcafé, ok\trude threat\n1e5\t"two\nlines"\t',
    "title.csv": '"Text, for review",,\nText,,\n,,\n' + CSV,
    "pandas.csv": ',id,text,labels\n0,007,"café, ok","[\'rude\', \'threat\']"\n1,1e5,"two\nlines",[]\n',
    "spaces.csv": 'id, text, labels,,\n007, "café, ok", "[""rude"", ""threat""]",,\n1e5, "two\nlines",,,\n',
    "joined.csv": CSV.replace("1e5", "\ufeffid,text,labels\n1e5"),
    "packed.csv.gz": gzip.compress(CSV.encode()),
    "packed.jsonl.gz": gzip.compress(JSONL.encode()),
    "windows.jsonl": "\ufeff\r\n" + JSONL.replace("\n", "\r\n\r\n").replace('"text"', '"Text"'),
    "number.ndjson": JSONL.replace('"1e5"', "1e5"),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_reads_as_the_clean_one(rows, name):
    found = rows(name, SAVED[name])
    assert [(row.uri, row.text, row.labels, row.error) for row in found] == [
        ("007", "café, ok", ("rude", "threat"), None),
        ("1e5", "two\nlines", (), None),
    ]
    assert [row.cid for row in found] == [row.cid for row in rows("clean.jsonl", JSONL)]


def test_every_field(write, rows, tmp_path):
    write("a.png")
    fields = {"id": 7, "cid": "c", "author": "me", "text": "a\0\ud800", "lang": "pt-BR", "media": "a.png"}
    full, bare = rows("p.jsonl", json.dumps(fields | {"known": []}) + '\n\n{"text": ""}')
    assert (full.uri, full.cid, full.author, full.text) == ("7", "c", "me", "a\ufffd\ufffd")
    assert (full.langs, full.media, full.known) == (("pt-BR",), [tmp_path / "a.png"], ())
    assert (bare.uri, bare.place, bare.known, bare.error) == (f"{tmp_path}/p.jsonl:3", bare.uri, None, None)


def test_a_uri_does_not_depend_on_how_the_file_was_named(write, monkeypatch):
    table, image = write("in/p.csv", "text\nhello\n"), write("in/a.png")
    absolute = [row.uri for row in read_files(table.parent)]
    monkeypatch.chdir(table.parent)
    assert [row.uri for name in ("p.csv", "../in/a.png") for row in read_files(Path(name))] == absolute
    assert absolute == [f"{table}:2", str(image)]


def test_the_cid_follows_the_text_and_the_medias_bytes(write, rows):
    def cid(text, picture):
        write("a.png", picture)
        return rows("p.csv", f"id,text,media\n1,{text},a.png\n")[0].cid

    assert cid("a", "x") == cid("a", "x")
    assert len({cid("a", "x"), cid("b", "x"), cid("a", "y")}) == 3


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"text": "cut', "not JSON"),
        (b"[1]", "not a JSON object"),
        (b"[" * 5000, "nested"),
        (b'{"body": "a"}', "no `text`"),
        (b'{"text": null}', "no `text`"),
        (b'{"text": ["a"]}', "`text` is not text"),
        (b'{"text": "a", "labels": {"rude": 1}}', "`labels`"),
        (b'{"text": "caf\xe9"}', "not UTF-8"),
        (b'{"text": "a", "media": "gone.png"}', "gone.png: No such file"),
        (b'{"text": "a", "media": "."}', "not a regular file"),
        (b'{"text": "a", "media": "https://a.test/b.png"}', "URL"),
        (b'{"id": "1", "text": "another post"}', "already that of"),
        pytest.param(b'{"text": "' + b"a" * 100_001 + b'"}', "100,000", id="long text"),
        pytest.param(b'{"text": "' + b"a" * 3_000_000 + b'"}', "1,000,000", id="long line"),
    ],
)
def test_a_bad_line_is_a_row_with_its_cause(rows, tmp_path, line, cause):
    first, bad, last = rows("p.jsonl", b'{"id": 1, "text": "a"}\n' + line + b'\n{"text": "z"}')
    assert cause in bad.error and bad.uri == bad.place == f"{tmp_path}/p.jsonl:2" and bad.cid
    assert (first.error, last.error, last.text, last.place[-2:]) == (None, None, "z", ":3")


def test_a_repeated_id_with_its_own_cid_is_an_edit(rows):
    found = rows("p.csv", "id,cid,text\n1,a,old\n1,b,new\n")
    assert [(row.uri, row.error) for row in found] == [("1", None), ("1", None)]


def test_a_stray_quote_or_comma_spoils_only_its_own_row(rows):
    found = rows("p.csv", 'id,text\n1,"never closed\n2,fine\n3,one, two\n4,"fine, too"\n5\n6,"cut')
    assert [(row.uri, bool(row.error)) for row in found] == [(str(n), n not in (2, 4)) for n in range(1, 7)]
    assert [row.place[-1] for row in found] == list("234567")


def test_unquoted_lists_keep_their_commas_and_quotes(rows):
    texts = ['"Hi", she said; twice', "a, b", '"open']
    assert [row.text for row in rows("p.csv", "\n".join(["text", *texts]))] == texts
    assert [row.text for row in rows("p.tsv", "\t\n".join(["text\tid", *texts, ""]))] == texts


def test_media_cells(write, rows):
    paths = [write(name) for name in ("a b.png", "sub/c.png", "d, e.png")]
    found = rows("p.csv", 'media,id\na b.png; sub\\c.png,1\n"d, e.png",2\n"[""a b.png"", ""d, e.png""]",3\n')
    assert [row.media for row in found] == [paths[:2], paths[2:], paths[::2]]


def test_a_truncated_archive_ends_in_a_row_that_says_so(rows):
    packed = gzip.compress("".join(f'{{"text": "{n}"}}\n' for n in range(20_000)).encode())
    *good, last = rows("p.jsonl.gz", packed[: len(packed) // 2])
    assert len(good) > 5000 and not any(row.error for row in good)
    assert "cannot be read from line" in last.error


def test_a_folder(write, tmp_path):
    for name in (
        "README.md",
        "LICENSE",
        ".hidden.png",
        ".git/a.png",
        "a.png",
        "sub/used.png",
        "z/b.MP4",
        "c.pdf",
    ):
        write(name)
    write("z/posts.csv", "id,text,media\none,hi,../sub/used.png\n")
    write("bad.csv", "a,b\n1,2\n")
    (tmp_path / "z/loop").symlink_to(tmp_path)
    (tmp_path / "broken.png").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe.csv")
    found = [(Path(row.uri).name, len(row.media), bool(row.error)) for row in read_files(tmp_path)]
    assert found == [
        ("bad.csv", 0, True),
        ("pipe.csv", 0, True),
        ("one", 1, False),
        ("a.png", 1, False),
        ("nowhere", 0, True),
        ("c.pdf", 0, True),
        ("b.MP4", 1, False),
    ]


def test_a_media_file_over_the_limit_is_not_read(rows, monkeypatch):
    monkeypatch.setattr(files, "MAX_MEDIA_BYTES", 3)
    (row,) = rows("a.mp4", "1234")
    assert row.media == [] and "is over" in row.error


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("p.xlsx", "PK", "not an image, a video"),
        ("p.csv", "id,body\n1,hi\n", "`text` or `media` column"),
        ("p.csv", "text,Text\na,b\n", "two columns"),
        ("p.csv", "id,text\n1,hi\n".encode("utf-16"), "UTF-8"),
        ("p.json", '[\n{"text": "a"},\n{"text": "b', "not one JSON array of posts: .* line 3"),
        ("p.json", '[{"body": "a"}]', "no `text` or `media`"),
        ("p.json", '{"old": [{"text": "a"}], "new": [{"text": "b"}]}', "more than one array"),
        ("p.json", '[{"text": "caf\xe9"}]'.encode("latin-1"), "UTF-8"),
        ("p.jsonl", '{"body": "a"}', "no `text` or `media`"),
        ("p.jsonl.gz", "plain", "gzip"),
    ],
)
def test_an_unrecognisable_source_is_one_clear_line(write, name, content, cause):
    path = write(name, content)
    for attempt in (check_source, lambda path: list(read_files(path))):
        with pytest.raises(Misconfigured, match=cause) as caught:
            attempt(path)
        assert str(caught.value).startswith(f"{path}: ") and "\n" not in str(caught.value)


def test_check_source(write, tmp_path):
    for spec in (str(tmp_path), str(tmp_path / "none.csv"), "", "https://a.test/p.csv", "wss://a.test/other"):
        with pytest.raises(Misconfigured):
            check_source(spec)
    for spec in (
        write("a.png"),
        write("empty.csv"),
        write("empty.jsonl"),
        tmp_path,
        "wss://a.test/subscribe",
    ):
        check_source(str(spec))


def test_media_kind():
    assert [media_kind(Path(name)) for name in ("a.JPG", "a.webm", "a.csv")] == ["image", "video", None]


@given(st.lists(st.text(" ,;\t\"'\n\\aé|", min_size=1), max_size=5), st.sampled_from(",;\t"))
def test_whatever_a_csv_writer_wrote_is_read_back(tmp_path_factory, texts, separator):
    assume(separator != "\t" or not any("\t" in text and "\n" in text for text in texts))  # Ambiguous.
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([("id", "text"), *enumerate(texts)])
    assert [(row.text, row.error) for row in read_files(path)] == [(text, None) for text in texts]


def test_the_sample_data(shared):
    path = shared / "text/dev/bluesky_firehose.jsonl.gz"
    with gzip.open(path) as file:
        expected = [(post["id"], post["text"], None) for post in map(json.loads, file)]
    assert [(row.uri, row.text, row.error) for row in read_files(path)] == expected
    for folder in (shared / "media/videos", shared / "media/images"):
        assert [row.media for row in read_files(folder)] == [
            [path] for path in sorted(folder.resolve().iterdir())
        ]


@pytest.mark.parametrize("separator", [" ", ",", ", ", ";", "|", "\n"])
def test_a_row_gives_its_links_and_the_text_that_it_answers(rows, separator):
    links = ("https://a.test/Map?at=1,2", "https://b.test", "c.test/x")
    (from_csv,) = rows("a.csv", f'Text,Links,Parent\nhi,"{separator.join(links)}",hello\n')
    from_json, bare = rows(
        "a.jsonl", json.dumps({"text": "hi", "links": links, "parent": "hello"}) + '\n{"text": "hi"}'
    )
    assert (from_csv.links, from_csv.parent) == (from_json.links, from_json.parent) == (links, "hello")
    assert from_csv.cid == from_json.cid != bare.cid


@pytest.mark.parametrize("indent", [None, 2])
def test_an_object_that_is_both_a_post_and_a_wrapper_is_refused(write, indent):
    path = write("titled.json", json.dumps({"text": "A title", "posts": POSTS}, indent=indent))
    with pytest.raises(Misconfigured, match="also holds an array of posts, `posts`"):
        check_source(str(path))


def test_a_post_that_lists_column_names_is_not_the_header(rows):
    texts = ["First", "Best formats: video, text, links", "text, links, media", "Last"]
    assert [row.text for row in rows("one.csv", "\n".join(["text", *texts]))] == texts


def test_stray_quotes_do_not_merge_tab_separated_rows(rows):
    found = rows("quotes.tsv", 'id\ttext\n1\t"He said\n2\tno\n3\tit is 12"\n')
    assert "look like rows of their own" in found[0].error
    assert [row.text for row in found[1:]] == ["no", 'it is 12"']


def test_an_unquoted_text_does_not_spill_into_a_column_that_the_row_leaves_out(rows):
    spilled, sloppy = rows("short.csv", "id,text,lang\n1,Hello, you moron\n2,Hello, en\n")
    assert ("put quotes around text" in spilled.error, sloppy.error, sloppy.langs) == (True, None, ("en",))
