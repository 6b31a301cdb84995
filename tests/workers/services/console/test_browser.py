"""The console in Chromium."""

import itertools
import re
import shutil
import time

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect, sync_playwright

from models.policy import DEFAULT_POLICY, read_policy
from streams.events import Evidence
from streams.storage.schema import logins
from tests.groups import copies
from tests.reviewing import doubt, post
from tests.services import require
from tests.support import make_claim
from workers.admin.corrections import corrections
from workers.pools.trend.behaviour import BehaviourDetector

MARKUP = '</textarea>"><script>document.title = "ran"</script><b id="made">{{ 7 * 7 }}</b>'


pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser():
    chromium = require(shutil.which("chromium"), "there is no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium,
            args=["--disable-gpu"],
            ignore_default_args=["--disable-back-forward-cache"],  # People's browsers have it on.
        )


@pytest.fixture
def page(site, browser):
    """A browser that has logged in."""
    with browser.new_context(base_url=site.url) as context:
        context.add_cookies(
            [{"name": n, "value": v, "url": site.url} for n, v in site.reviewer().cookies.items()]
        )
        context.set_default_timeout(120_000)
        expect.set_options(timeout=120_000)
        page, faults, asked = context.new_page(), [], []
        page.on("pageerror", lambda error: faults.append(error))
        # A breach of the content security policy is only logged.
        page.on("console", lambda said: "a status of 4" in said.text or faults.append(said.text))
        page.on("request", lambda request: asked.append(request.url))
        yield page
        assert faults == [] and all(url.startswith(site.url) for url in asked)


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def go(page, *keys):
    """Press keys, of which only the last leaves the page."""
    press(page, *keys[:-1])
    with page.expect_navigation():
        press(page, keys[-1])


def reason_of(site, post):
    return site.decision(post).justification.summary


def test_a_shift_at_the_keyboard(site, page):
    appealed, clip, skipped = (
        post("a", text=MARKUP),
        site.clip("b"),
        post("c", text="You fool, you. " + "w" * 900),
    )
    seen = Evidence(kind="ocr", text="watch out", media=0, at_s=2.0)
    site.enter(make_claim(appealed, "rude"), doubt(clip, "threat", score=0.6, evidence=(seen,)))
    site.enter(doubt(skipped, "rude", evidence=(Evidence(kind="text", text="fool"),)))
    site.appeal(appealed, MARKUP, time.time() - 60)

    page.context.clear_cookies()
    page.goto(site.url)
    page.get_by_label("Name").fill("reviewer")
    page.get_by_label("Password").fill(site.password)
    go(page, "Enter")
    expect(page.locator(".row .gist").first).to_have_text(MARKUP)
    page.keyboard.press("j")
    go(page, "Enter")
    expect(page.locator(".text")).to_have_text(MARKUP)
    expect(page.locator(".plea p")).to_have_text(MARKUP)
    assert page.locator("#made").count() == 0 and page.title() != "ran"
    expect(page.locator("#save")).to_be_disabled()
    press(page, "a", "e")
    page.keyboard.type("a slur, 1 quoted")  # In a field, no key is a shortcut.
    go(page, "Enter")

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
    go(page, "Enter")

    expect(page.locator(".text mark")).to_have_text("fool")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.keyboard.press("1")
    expect(page.locator("#save")).to_contain_text("Label porn")
    go(page, "s")
    expect(page.get_by_text("You have skipped what is left")).to_be_visible()
    go(page, "h")
    expect(page.get_by_role("img", name="Events waiting")).to_be_visible()

    site.apply(2)
    assert reason_of(site, appealed) == "A moderator approved this post. a slur, 1 quoted"
    assert (site.decision(clip).verdict, site.decision(clip).justification.rules) == (
        "violation",
        ("threat.1",),
    )
    assert site.decision(skipped).verdict == "review"
    assert [each.caption for each in corrections(site.resources.database)] == ["Colours."]


@pytest.mark.parametrize("ending", ["logout", "expiry"])
def test_back_shows_no_post_once_the_login_has_ended(site, page, ending):
    site.enter(doubt(post("a")))
    page.goto("/")
    go(page, "n")
    go(page, "t")
    if ending == "logout":
        with page.expect_navigation():
            page.get_by_role("button", name="Log out").click()
    else:
        site.resources.database.execute(logins.delete())
    page.evaluate(f"history.go({-2 if ending == 'logout' else -1})")
    expect(page).to_have_url(re.compile("/post"))
    expect(page.get_by_label("Password")).to_be_visible()
    assert "post a" not in page.content()


def test_enter_saves_only_what_was_just_chosen(site, page):
    posts = [post(name) for name in "abcd"]
    site.enter(*(doubt(each, "threat", score=1 / (2 + at)) for at, each in enumerate(posts)))
    page.goto("/next")
    go(page, "a", "Enter")
    expect(page.locator(".last")).to_contain_text(re.compile(r"You last approved\s+post a"))
    go(page, "Enter", "l", "Enter")  # One Enter too many.
    expect(page.locator(".last")).to_contain_text("labelled threat")
    go(page, "l", "8", "Enter")
    press(page, "l", *"bad", "Enter")  # A reason that was typed outside its field.
    expect(page.locator("#save")).to_be_focused()
    go(page, "u")
    expect(page.locator(".text")).to_have_text("post c")
    site.apply(3)
    rule = site.resources.policy.rules["threat.1"].text
    assert reason_of(site, posts[0]) == "A moderator approved this post. It breaks no rule."
    assert reason_of(site, posts[1]) == f"A moderator labelled this post threat. {rule}"
    assert site.decision(posts[2]).justification.summary.startswith(
        "A moderator labelled this post rude, threat"
    )

    page.goto(f"/post?uri={posts[0].uri}")  # An approval that is reopened still has its suspected label.
    press(page, "l")
    expect(page.locator("#save")).to_contain_text("Label threat")


def test_after_a_conflict_the_reason_follows_the_choice_and_a_colleagues_caption_stays(site, page):
    site.enter(doubt(clip := site.clip("a"), "threat"))
    page.goto("/next")
    colleague = site.reviewer("bo")
    colleague.decide(colleague.open(clip), "threat", caption0="Colours.")
    go(page, "a", "Enter")
    expect(page.locator("#ruled")).to_contain_text("bo labelled threat")
    expect(page.locator("textarea")).to_have_value("Colours.")
    press(page, "Enter")  # One too many must not overrule the colleague.
    expect(page.locator("#save")).to_be_focused()
    go(page, "l", "Enter")
    site.apply(2)
    assert site.decision(clip).justification.rules == ("threat.1",) and "no rule" not in reason_of(site, clip)
    assert [each.caption for each in corrections(site.resources.database)] == ["Colours."]


def test_every_label_has_a_key_however_many_there_are(site, page, tmp_path):
    added = "".join(f'\n[labels.extra-{name}]\ndefinition = "Is {name}."' for name in "abcdefghijklm")
    (tmp_path / "many.toml").write_text(DEFAULT_POLICY.read_text() + added)
    site.resources.registry.policies.apply(read_policy(tmp_path / "many.toml"))
    labels = list(site.resources.policy.labels)
    site.enter(doubt(post("a")))
    page.goto("/next")
    press(page, "0", "Shift", "+", "2", "+", "+", "Shift", "1")
    expect(page.locator("#save span")).to_have_text(f"Label {labels[9]}, {labels[11]}, {labels[20]}")


def test_the_same_keys_decide_a_group(site, page):
    posts = copies(12)
    claims = BehaviourDetector(site.resources.database).claims(posts, site.resources.policy)
    site.enter(*map(make_claim, posts), *claims)
    page.goto("/next")
    page.locator("[name=post]").last.uncheck()
    go(page, "8", "Enter")
    expect(page.locator(".last")).to_contain_text("labelled rude")
    expect(page.locator("[name=post]")).to_have_count(1)


def two_videos(site):
    """A post whose second video has a long transcript, with the evidence near its end."""
    first, second = (site.clip(name).media[0] for name in ("first", "second"))
    lines = tuple(Evidence(kind="speech", text=f"line {number}.", at_s=number / 10) for number in range(40))
    videos = post("videos", media=(first, replace(second, words=lines)))
    site.enter(doubt(videos, "threat", score=0.9, evidence=(replace(lines[33], media=1),)))
    return videos


def test_the_cited_line_is_in_view_and_the_arrows_step_its_video(site, page):
    two_videos(site)
    page.goto("/next")
    line, transcript = page.locator("li.cited").bounding_box(), page.locator(".moments").last.bounding_box()
    assert transcript["y"] <= line["y"] <= transcript["y"] + transcript["height"] - line["height"]
    press(page, "r", "ArrowRight")
    expect(page.locator(".time")).to_have_text(["0:00.0", "0:04.0"])
    press(page, "v", "ArrowRight")
    expect(page.locator(".time")).to_have_text(["0:02.0", "0:04.0"])


def test_health_is_refreshed_without_disturbing_scrolling_or_typing(page):
    page.set_viewport_size({"width": 390, "height": 300})
    page.clock.install()
    page.goto("/health")
    page.get_by_label("Link or URI").fill("half a U")
    page.evaluate("scrollTo(0, 200); document.querySelector('#health').dataset.old = true")
    page.clock.fast_forward(11_000)
    expect(page.locator("#health:not([data-old])")).to_be_attached()
    expect(page.get_by_label("Link or URI")).to_be_focused()
    assert page.evaluate("[scrollY, document.activeElement.value]") == [200, "half a U"]


# What sticks out of the screen or is cut off by its card, apart from lines that end in an ellipsis and the
# strip of frames, which scrolls.
OVERFLOWING = """() => [...document.querySelectorAll("body *:not(.gist *, .strip *)")]
  .filter((each) => each.getBoundingClientRect().right > (each.parentNode.closest(".card") ?? document.body)
    .getBoundingClientRect().right + 1)
  .map((each) => each.outerHTML.slice(0, 80))"""

# The lowest contrast of a key hint, as WCAG defines it.
LOWEST_CONTRAST = """() => {
  const luminance = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((part) => part / 255)
    .map((part) => (part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4))
    .reduce((sum, part, at) => sum + part * [0.2126, 0.7152, 0.0722][at], 0.05);
  const behind = (each, colour = getComputedStyle(each).backgroundColor) =>
    colour === "rgba(0, 0, 0, 0)" ? behind(each.parentNode) : colour;
  return Math.min(...[...document.querySelectorAll("kbd")].map((hint) => {
    const ratio = luminance(getComputedStyle(hint).color) / luminance(behind(hint));
    return getComputedStyle(hint).opacity < 1 ? 0 : Math.max(ratio, 1 / ratio);
  }));
}"""


def test_every_page_fits_a_phone_and_its_key_hints_can_be_read(site, page):
    videos, wave = two_videos(site), site.wave(6)
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto("/trend?id=wave")
    assert page.evaluate(OVERFLOWING) == []
    page.get_by_label("Label", exact=True).fill("giveaway")
    go(page, "Enter")
    page.get_by_role("button", name="Promote", exact=True).click()
    assert site.resources.snapshot().trend_heads.get("giveaway").status == "trial"  # It asks first.
    for address in (page.url, "/trends", "/health", "/figures", "/", f"/post?uri={videos.uri}"):
        page.goto(address)
        assert page.evaluate(OVERFLOWING) == [], address
        if address == "/":
            assert page.locator(".row .gist", has_text=wave[0].text).bounding_box()["width"] > 300
    for scheme, key in itertools.product(("light", "dark"), "al"):
        page.emulate_media(color_scheme=scheme)
        press(page, key)
        assert page.evaluate(LOWEST_CONTRAST) >= 4.5
