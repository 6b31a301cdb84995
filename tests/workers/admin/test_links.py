import json

import pytest
from aiohttp import web
from msgspec.structs import replace

from streams.atproto.record_types import parse_uri
from streams.errors import Misconfigured
from tests.labeling import flag, network_post
from tests.processes import Skysieve
from tests.servers import AUTHOR, Server, xrpc_error
from tests.support import make_resources
from workers.admin.links import dids_of, uri_of

POST = network_post("3kabc", embedding=b"\0\x3c")
LIST = f"at://{AUTHOR}/app.bsky.graph.list/3klist"
LINK = parse_uri(POST.uri).web_url


@pytest.fixture
def settings(tmp_path):
    async def resolve_handle(request):
        if request.path == "/xrpc/app.bsky.graph.getList" and request.query["list"] == LIST:
            page = request.query.get("cursor", "first")
            items = [{"subject": {"did": f"did:plc:{page}", "handle": "someone.test"}}]
            return web.json_response({"items": items} | ({"cursor": "second"} if page == "first" else {}))
        known = request.path_qs == "/xrpc/com.atproto.identity.resolveHandle?handle=ada.test"
        return web.json_response({"did": AUTHOR}) if known else xrpc_error("InvalidRequest")

    with Server(resolve_handle) as appview:
        yield make_resources(state=tmp_path, appview_url=appview.url).settings


def test_a_link_names_its_post_or_account_however_it_was_pasted(settings):
    for link in (
        LINK,
        f" {LINK}/?ref_src=embed#top\n",
        f"<{LINK}>",
        LINK[8:],
        LINK.replace(":plc:", "%3Aplc%3A"),
    ):
        assert uri_of(settings, link) == POST.uri
    assert uri_of(settings, "HTTPS://bsky.app/profile/Ada.test/post/3kabc") == POST.uri
    assert uri_of(settings, "https://bsky.app/profile/ada.test") == AUTHOR
    for other in (POST.uri, AUTHOR, " row 7", "https://bsky.app.example/profile/ada.test"):
        assert uri_of(settings, other) == other


def test_a_link_that_names_nothing_says_why(settings):
    with pytest.raises(Misconfigured, match=r"handle gone\.test could not be resolved"):
        uri_of(settings, "https://bsky.app/profile/gone.test/post/3kabc")
    with pytest.raises(Misconfigured, match="no link to a post"):
        uri_of(settings, "https://bsky.app/profile/ada.test/feed/cats")


def test_handles_and_lists_are_refused_as_members_and_turned_into_dids_on_request(settings, tmp_path):
    for account in ("@Ada.test", "https://bsky.app/profile/ada.test", AUTHOR):
        assert dids_of(settings, account) == [AUTHOR]
    for name in (LIST, "https://bsky.app/profile/ada.test/lists/3klist?from=share"):
        assert dids_of(settings, name) == ["did:plc:first", "did:plc:second"]
    for name, cause in ((f"{LIST}2", "could not be read"), (LINK, "no account and no list")):
        with pytest.raises(Misconfigured, match=cause):
            dids_of(settings, name)
    for name in ("ada.test", LIST):
        with pytest.raises(Misconfigured, match=r"setting members: .* is not a DID.*policy dids"):
            make_resources(state=tmp_path, members=f"{AUTHOR},{name}")


@pytest.mark.parametrize("uri", [POST.uri, LINK])
def test_commands_take_a_link_which_may_also_be_the_id_of_a_row(tmp_path, uri):
    def ask(*arguments):
        return json.loads(Skysieve(*arguments, LINK, "--json", state=tmp_path).finish().stdout)

    flag(make_resources(state=tmp_path).database, [replace(POST, uri=uri)], "rude")
    assert ask("explain")["uri"] == uri
    assert ask("forget")["labels_withdrawn"] == 1
