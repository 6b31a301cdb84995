import pytest
from PIL import Image

from models.pdq import picture_hashes
from models.policy import load_policy
from streams.errors import Misconfigured
from tests.media import scenery

A, B = "f0" * 32, "3c" * 32
CLEAN = {
    "words": ("café noir", "tix for sale"),
    "domains": ("scalp.example", "xn--bcher-kva.example"),
    "pictures": (B, A),
}


@pytest.fixture
def load(tmp_path):
    def load(field, content=None, entry='{ file = "list.txt" }'):
        if content is not None:
            (tmp_path / "list.txt").write_bytes(content.encode() if isinstance(content, str) else content)
        (tmp_path / "policy.toml").write_text(f'[labels.banned]\ndefinition = "Banned."\n{field} = [{entry}]')
        return getattr(load_policy(tmp_path / "policy.toml").exact["banned"], field)

    return load


@pytest.mark.parametrize("field", CLEAN)
@pytest.mark.parametrize(
    "layout",
    [
        "{0}\n{1}",
        "\ufeff{1}\r\n\r\n  {0} \r\n{0}\r\n",
        "{0}\r{1}\r",
        "# Our list, of 2026\n#\n{0}\n#more of them\n{1}\n",
        '"{0}",,\n,,\n"{1}",,\n',
        "sep=;\nAdded;{heading};Note\n2026;{0};seen, twice\n2026;{1};\n2026;;gone\n",
        "Banned {heading}s\tnote\n{0}\tone\n{1}\ttwo\n",
        '{heading},note\n{0},"two\nlines"\n{1},\n',
        "#{heading},#severity\n{0},suspend\n{1},silence\n",
    ],
)
def test_a_list_as_people_save_it_gives_the_clean_result(load, field, layout):
    heading = {"words": "Word", "domains": "domain", "pictures": "PDQ"}[field]
    assert tuple(sorted(load(field, layout.format(*CLEAN[field], heading=heading)))) == CLEAN[field]


@pytest.mark.parametrize(
    "content",
    [
        "https://www.Scalp.example/\n*.bücher.example.",
        "127.0.0.1 localhost\n::1 ip6-localhost\n0.0.0.0 0.0.0.0\n0.0.0.0\tscalp.example # ads\n"
        "0.0.0.0 bücher.example",
        "[Adblock Plus 2.0]\n! Title: ours\n||scalp.example^\n||xn--bcher-kva.example^",
        "hxxps://scalp[.]example\n.bücher.example",
    ],
)
def test_domains_are_read_from_the_usual_block_lists(load, content):
    assert load("domains", content) == CLEAN["domains"]


def test_an_entry_that_resembles_a_heading_or_a_comment_is_kept(load):
    assert load("words", 'long term\n#ad\n"well, well"') == ("#ad", "long term", "well, well")
    assert load("words", "word,why\n#coin,a crypto scam\nfree nft  # in March,") == ("#coin", "free nft")


def test_hashes_are_read_as_metas_tools_print_them(load):
    content = f"{A.upper()},100,photos/{'a' * 64}.jpg\nhash={B},norm=128,quality=100,filename=b.jpg"
    assert load("pictures", content, '"list.txt"').keys() == {A, B}


@pytest.mark.parametrize(
    ("field", "content", "cause"),
    [
        ("words", "one\ntwo, three", "line 2: it has several cells"),
        ("words", "word\nhey, loser", "line 2: it has several cells"),
        ("words", "Our list\nword\none", "line 2 is a heading"),
        ("words", "scam*", "wildcard"),
        ("words", "one\n---", "line 2: '---' would match without"),
        ("words", "(((them)))", "without its punctuation"),
        ("words", "100%", "without its punctuation"),
        ("words", "café".encode("cp1252"), "save it as UTF-8"),
        ("words", "one".encode("utf-16-le"), "save it as UTF-8"),
        ("words", "word,note\n", "has no entries"),
        ("words", 'one\n"two\nthree', "line 2: a quote"),
        ("words", 'one\n"two\nthree"', "line 2: .* line break"),
        ("words", None, "No such file"),
        ("domains", "Exported today\na.example", "line 1: .* not a domain"),
        ("domains", "com", "not a domain"),
        ("domains", "https://video.example/watch?v=1", "one page"),
        ("domains", "a.example,news.example", "several cells"),
        ("pictures", f"{A}\n{'ab' * 16}", "line 2: .* 64 hexadecimal digits"),
        ("pictures", f"{A},{B}", "one PDQ hash"),
    ],
)
def test_an_ambiguous_list_is_refused_with_its_cause(load, field, content, cause):
    with pytest.raises(Misconfigured, match=rf"\[labels.banned\] {field}: .*list.txt.*{cause}"):
        load(field, content)


@pytest.mark.parametrize(
    ("field", "entry", "cause"),
    [
        ("words", '"list.txt"', "to read a file"),
        ("domains", '"list.txt"', "to read a file"),
        ("patterns", "'a(?=b)'", "look-around"),
        ("patterns", "'scam|'", "even an empty text"),
        ("patterns", r'"\bscam"', "single quotes"),
        ("pictures", '"absent.png"', "No such file"),
        ("pictures", '"policy.toml"', "no whole picture"),
    ],
)
def test_a_mistaken_entry_is_refused(load, field, entry, cause):
    with pytest.raises(Misconfigured, match=rf"\[labels.banned\] {field}: .*{cause}"):
        load(field, entry=entry)


def test_a_folder_gives_its_pictures_and_lists_but_no_blank_picture(load, tmp_path):
    (folder := tmp_path / "known/old").mkdir(parents=True)
    scenery(0).save(folder / "one.PNG")
    (folder / "more.txt").write_text(A)
    (folder / ".DS_Store").write_bytes(b"\0")
    names = load("pictures", entry='"known/"')
    assert names[picture_hashes(scenery(0))[0]] == "one.PNG" and "more.txt" in names[A]
    Image.new("RGB", (99, 99), "navy").save(folder / "blank.png")
    with pytest.raises(Misconfigured, match=r"blank\.png has too little detail"):
        load("pictures", entry='"known/"')


def test_a_title_above_a_table_is_skipped(load):
    assert load("words", "Our list,\n,\nword,note\none,a\ntwo,b") == ("one", "two")
