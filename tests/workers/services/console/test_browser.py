"""A shift at the keyboard, in Chromium."""

import shutil
import time

import pytest
from playwright.sync_api import expect, sync_playwright

from streams.events import Evidence
from tests.reviewing import doubt, post
from tests.services import require
from tests.support import make_claim
from workers.admin.corrections import corrections

MARKUP = '</textarea>"><script>document.title = "ran"</script><b id="made">{{ 7 * 7 }}</b>'


@pytest.fixture
def page(site):
    chromium = require(shutil.which("chromium"), "there is no chromium on PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"]).new_page()
        page.set_default_timeout(120_000)
        expect.set_options(timeout=120_000)
        faults, asked = [], []
        page.on("pageerror", lambda error: faults.append(error))
        page.on(
            "console", lambda said: "401" in said.text or faults.append(said.text)
        )  # As for a breach of CSP.
        page.on("request", lambda request: asked.append(request.url))
        yield page
        assert faults == [] and all(url.startswith(site.url) for url in asked)


@pytest.mark.slow
def test_a_shift_at_the_keyboard(site, page):
    def go(key):
        with page.expect_navigation():
            page.keyboard.press(key)

    appealed, clip, skipped = (
        post("a", text=MARKUP),
        site.clip("b"),
        post("c", text="You fool, you. " + "w" * 900),
    )
    seen = Evidence(kind="ocr", text="watch out", media=0, at_s=2.0)
    site.enter(make_claim(appealed, "rude"), doubt(clip, "threat", score=0.6, evidence=(seen,)))
    site.enter(doubt(skipped, "rude", evidence=(Evidence(kind="text", text="fool"),)))
    site.appeal(appealed, MARKUP, time.time() - 60)

    page.goto(site.url)
    page.get_by_label("Name").fill("reviewer")
    page.get_by_label("Password").fill(site.password)
    go("Enter")
    expect(page.locator(".row .gist").first).to_have_text(MARKUP)
    page.keyboard.press("j")
    go("Enter")
    expect(page.locator(".text")).to_have_text(MARKUP)
    expect(page.locator(".plea p")).to_have_text(MARKUP)
    assert page.locator("#made").count() == 0 and page.title() != "ran"
    expect(page.locator("#save")).to_contain_text("Label rude")
    page.keyboard.press("a")
    page.keyboard.type("a slur, 1 quoted")  # In a field, no key is a shortcut.
    go("Enter")

    screen = page.locator(".screen img")
    expect(screen).to_have_js_property("naturalWidth", 10)
    expect(page.locator(".time")).to_have_text("0:02.0")
    expect(page.locator(".rule")).to_contain_text(site.resources.policy.rules["threat.1"].text)
    page.keyboard.press("r")
    expect(screen).to_have_js_property("naturalWidth", 320)
    page.keyboard.press("ArrowRight")
    expect(page.locator(".time")).to_have_text("0:04.0")
    assert "frame=2" in screen.get_attribute("src")
    page.keyboard.press("r")
    expect(screen).to_have_js_property("naturalWidth", 10)
    page.keyboard.press("c")
    page.keyboard.press("Control+a")
    page.keyboard.type("Colours.")
    page.keyboard.press("Escape")
    page.keyboard.press("l")
    go("Enter")

    expect(page.locator(".text mark")).to_have_text("fool")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.keyboard.press("1")
    expect(page.locator("#save")).to_contain_text("Label porn")
    go("s")
    expect(page.get_by_text("You have skipped what is left")).to_be_visible()
    go("h")
    expect(page.get_by_role("img", name="Events waiting")).to_be_visible()

    site.apply(2)
    assert site.decision(appealed).justification.summary == "A moderator approved this post. a slur, 1 quoted"
    assert (site.decision(clip).verdict, site.decision(clip).justification.rules) == (
        "violation",
        ("threat.1",),
    )
    assert site.decision(skipped).verdict == "review"
    assert [each.caption for each in corrections(site.resources.database)] == ["Colours."]
