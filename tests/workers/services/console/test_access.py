"""Who gets in, and what a request must bring."""

import re
import time

import httpx
import pytest

from streams.errors import Misconfigured
from tests.processes import Skysieve
from tests.reviewing import doubt, post, serving
from tests.services import free_port
from tests.support import make_resources
from workers.services.console.logins import LOGIN_S, Logins
from workers.services.console.service import Console


def test_nothing_is_shown_or_done_without_a_login(site):
    site.enter(doubt(clip := site.clip("secret")))
    visitor = site.visitor()
    csrf = re.search(r'name="csrf" value="(\w+)"', visitor.get("/").text)[1]
    for method, path in Console(site.resources, "0")._views:
        fields = {"uri": clip.uri, "cid": clip.cid, "reason": "None.", "csrf": csrf}
        answer = visitor.request(method, path, params=fields)
        assert (answer.status_code, "post secret" in answer.text) == (401, False)
        assert "default-src 'none'" in answer.headers["Content-Security-Policy"]
        assert answer.headers["Cache-Control"] == "no-store"
    assert visitor.log_in("reviewer", "wrong").status_code == 401
    assert visitor.log_in("nobody\0", "").status_code == 401
    assert visitor.log_in(" Reviewer", f"{site.password}\n", at="/trends").url.path == "/trends"


def test_a_form_needs_its_own_token_and_its_own_site(site):
    site.enter(doubt(one := post("a")))
    reviewer, stranger = site.reviewer(), site.visitor()
    page = reviewer.open(one)
    others = re.search(r'name="csrf" value="(\w+)"', stranger.get("/").text)[1]
    for wrong in (
        {"csrf": ""},
        {"csrf": others},
        {"csrf": "é"},
        {"headers": {"Sec-Fetch-Site": "same-site"}},
    ):
        assert reviewer.decide(page, **wrong).status_code == 403
    assert stranger.post("/login", data={"name": "reviewer", "password": site.password}).status_code == 403
    assert "post a" in reviewer.get("/").text

    fields = {"name": "reviewer", "password": site.password, "csrf": others, "then": "//example.org"}
    proxied = {"Origin": "https://review.example.org"}
    answer = stranger.post("/login", data=fields, headers=proxied, follow_redirects=False)
    assert answer.headers["Location"] == "/"
    assert {"HttpOnly", "SameSite=Lax", "Secure"} < set(answer.headers["Set-Cookie"].split("; "))


def test_it_answers_only_to_its_own_names_but_to_any_probe(site):
    reviewer = site.reviewer()
    hosts = {"localhost:9": 200, "[::1]:9": 200, "review.example.org": 200, "example.org": 421, "[": 421}
    for host, status in hosts.items():
        assert reviewer.get("/health", headers={"Host": host}).status_code == status
        assert site.visitor().get("/healthz", headers={"Host": host}).text == "ok\n"


def test_a_login_ends_with_a_logout_a_new_password_a_removal_or_time(site, monkeypatch):
    logins = Logins(site.resources.database)
    leaving, reset, removed, late = (site.reviewer(name) for name in ("a", "b", "c", "d"))
    cookies = dict(leaving.cookies)
    leaving.submit(leaving.get("/"), "/logout")
    leaving.cookies = cookies
    logins.add("B")
    logins.remove("c")
    assert [each.get("/").status_code for each in (leaving, reset, removed, late)] == [401, 401, 401, 200]
    later = time.time() + LOGIN_S
    monkeypatch.setattr("time.time", lambda: later)
    assert late.get("/").status_code == 401
    for mistake in (lambda: logins.add("two words"), lambda: logins.remove("c")):
        with pytest.raises(Misconfigured):
            mistake()


def test_the_first_start_prints_a_password_unless_one_is_set(tmp_path):
    port = free_port()
    with Skysieve("console", "--listen", "0", "--state", tmp_path, monitor=port) as console:
        url, password = console.until(
            lambda: re.search(r"(http://127.0.0.1:\d+).*password (\S+)", console.stdout, re.S)
        ).groups()
        assert httpx.get(f"{url}/healthz").status_code == 200
        console.until(lambda: 'ready{pool="console"} 1' in httpx.get(f"http://127.0.0.1:{port}/metrics").text)
        console.interrupt()
    with serving(make_resources(state=tmp_path)) as site:
        assert site.password is None
        assert site.visitor().log_in("reviewer", password).status_code == 200
    with serving(make_resources(state=tmp_path, console_password="sixteen letters!")) as site:
        assert site.password is None
        assert site.visitor().log_in("reviewer", password).status_code == 401
        assert site.visitor().log_in("reviewer", "sixteen letters!").status_code == 200
