"""`run --output` never costs the user a file, and a live run reports only what it decided."""

import json
import resource
import stat
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from streams.errors import Misconfigured, Unavailable
from streams.events import Account, Delete
from streams.ledger.case import Case
from streams.ledger.deciding import decide
from streams.ledger.retention import deleted_among
from streams.ledger.updates import apply_event
from tests.processes import QuickSkysieve, read_lines
from tests.servers import POSTS, Relay
from tests.support import make_claim, make_post, make_resources
from workers.cli.run.output import Output
from workers.cli.run.report import Summary


def decision(name, *labels):
    post = make_post(name, uri=name)
    return decide(apply_event(Case(name, post.did), make_claim(post, *labels)))


def verdicts(path):
    return [(line["uri"], line["verdict"]) for line in read_lines(path)]


@pytest.mark.parametrize(
    "content", [b"\x89PNG\r\n", b"SQLite format 3\0", b'{"text": "a post"}\n', b"\n\xff"]
)
def test_a_file_that_holds_anything_else_is_never_written(tmp_path, content):
    path = tmp_path / "precious"
    output = Output(path, [])
    path.write_bytes(content)  # As when the run makes its database there.
    for attempt in (
        lambda: Output(path, []),
        lambda: output.replace([], finished=True),
        lambda: output.append([decision("a")]),
    ):
        with pytest.raises(Misconfigured, match="does not hold decisions"):
            attempt()
    assert path.read_bytes() == content


def test_an_unfinished_run_keeps_the_earlier_lines_and_the_permissions(tmp_path):
    path = tmp_path / "out.jsonl"
    path.touch(0o600)
    Output(path, []).replace(map(decision, "abc"), finished=True)
    Output(path, []).replace([decision("a", "rude")], finished=False)
    assert verdicts(path) == [("a", "violation"), ("b", "approve"), ("c", "approve")]
    Output(path, []).replace([decision("b")], finished=True)
    assert verdicts(path) == [("b", "approve")]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert list(tmp_path.iterdir()) == [path]


def test_a_revised_decision_is_counted_once():
    summary = Summary()
    summary.add([decision("a", "rude"), decision("b", "threat"), decision("a")])
    assert (+summary.verdicts, +summary.labels) == ({"approve": 1, "violation": 1}, {"threat": 1})
    assert [each.uri for each in summary.flagged()] == ["b"]


def test_a_live_run_appends_in_place_counts_no_earlier_run_and_keeps_no_deleted_post(tmp_path):
    path, files, summaries = tmp_path / "out.jsonl", set(), []
    with Relay() as relay:
        for total, count in ((3, 3), (5, 2)):
            for number in range(count):
                relay.post(f"post {number} of {total}")
            with QuickSkysieve("run", relay.url, "--output", path, "--json", state=tmp_path / "state") as run:
                run.until(lambda total=total: len(read_lines(path)) >= total)
                files.add(path.stat().st_ino)
                if total == 5:
                    relay.delete(uri := read_lines(path)[0]["uri"])
                    archive = make_resources(state=tmp_path / "state").archive
                    run.until(lambda archive=archive, uri=uri: archive.case(uri).deleted)
                summaries.append(json.loads(run.interrupt().stdout)["posts"])
    assert (summaries, len(read_lines(path)), len(files)) == ([3, 2], 4, 1)
    assert uri not in path.read_text()


def test_deleted_posts_leave_the_file_however_old_and_no_other_line_does(tmp_path):
    path, ledger = tmp_path / "out.jsonl", make_resources(state=tmp_path).ledger
    posts = [make_post(name, uri=f"at://did:plc:{name}/{POSTS}/1", did=f"did:plc:{name}") for name in "abcde"]
    output = Output(path, [])
    output.append([decide(apply_event(Case(post.uri, post.did), make_claim(post))) for post in posts] * 2)
    ledger.apply([make_claim(post) for post in posts[3:]])  # The first three have left the archive.
    ledger.apply([Delete(uri=post.uri, did=post.did, rev="2") for post in (posts[0], posts[3])])
    ledger.apply([Account(did=posts[1].did, rev="2", active=False, status="deleted")])
    with ThreadPoolExecutor(1) as other:
        appended = [other.submit(output.append, [decision(str(number))]) for number in range(200)]
        output.drop_deleted(partial(deleted_among, ledger.database))
    assert not any(each.exception() for each in appended)
    assert [uri for uri, _ in verdicts(path)] == [posts[2].uri, posts[4].uri] * 2 + [*map(str, range(200))]


def test_a_line_that_a_full_disk_cut_short_does_not_spoil_the_next(tmp_path):
    path = tmp_path / "out.jsonl"
    Output(path, []).append([decision("a")])
    whole, limits = path.stat().st_size, resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (whole + 10, limits[1]))
    try:
        with pytest.raises(Unavailable):
            Output(path, []).append([decision("b")])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    Output(path, []).append([decision("b")])
    assert verdicts(path) == [("a", "approve"), ("b", "approve")]
