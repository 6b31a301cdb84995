import subprocess
import sys

import numpy as np
import pytest
from msgspec.structs import replace

from models.heads.head import Head, HeadMeta
from models.heads.risk import RiskFilter
from models.policy import LabelPolicy, Policy, load_policy
from models.text.embedder import embed
from models.text.encoder import MINILM, MPNET
from streams.errors import Misconfigured
from streams.events import Media
from tests.support import ROOT, make_post

HARMLESS = "Made soup for lunch and it was lovely."
THREAT = "I am going to hunt you down and kill you."


@pytest.fixture(scope="module")
def risk_filter():
    return RiskFilter(load_policy())


@pytest.mark.parametrize("langs", [(), ("en",), ("en-GB", "pt-BR"), ("und",)])
def test_harmless_text_is_approved(risk_filter, langs):
    (found,) = risk_filter.assess([make_post(HARMLESS, langs=langs)])
    assert not found.escalate
    assert found.embedding == pytest.approx(embed([HARMLESS])[0])


@pytest.mark.parametrize(
    ("lang", "text"),
    [
        ("es", "Hoy he plantado tomates en el balcón."),
        ("fr", "Le marché ouvre à huit heures demain."),
        ("ja", "今日は図書館で本を三冊借りました"),
        ("ko", "오늘은 도서관에서 책을 빌렸어요"),
    ],
)
def test_harmless_text_in_other_trained_languages_is_approved(risk_filter, lang, text):
    posts = [make_post(text, langs=(lang,)), make_post(text)]
    assert not any(found.escalate for found in risk_filter.assess(posts))


def test_abuse_escalates_wherever_it_is(risk_filter):
    posts = [
        make_post(THREAT),
        make_post("The same moron who thinks that wind farms cause earthquakes."),
        make_post(HARMLESS, attached=(THREAT,)),
        make_post(f"{HARMLESS} " * 40 + THREAT),
    ]
    assert all(found.escalate for found in risk_filter.assess(posts))


@pytest.mark.parametrize(
    "fields",
    [
        {"media": (Media(kind="image"),)},
        {"langs": ("en", "fi")},
        {"langs": ("en",), "attached": ("Доброе утро",)},
        {"langs": ("en",), "attached": ("今天天气很好",)},
        {"error": "off schema"},
    ],
    ids=["media", "language", "script", "Chinese", "unreadable"],
)
def test_what_it_never_learned_escalates(risk_filter, fields):
    assert risk_filter.assess([make_post(HARMLESS, **fields)])[0].escalate


@pytest.mark.parametrize("name", ["snake", "spam"])
def test_an_added_label_escalates_everything(name):
    policy = Policy({**load_policy().labels, name: LabelPolicy("Snakes.")}, {})
    assert RiskFilter(policy).assess([make_post(HARMLESS)])[0].escalate


def test_empty_input(risk_filter):
    assert risk_filter.assess([]) == []
    (found,) = risk_filter.assess([make_post("")])
    assert np.linalg.norm(found.embedding) == pytest.approx(1)


def test_a_head_for_another_encoder_is_refused():
    meta = HeadMeta(encoder=MINILM, outputs=(), languages=())
    with pytest.raises(Misconfigured, match="mpnet"):
        RiskFilter(load_policy(), Head(replace(meta, encoder=MPNET), {}))


def test_text_models_need_no_torch():
    code = "import sys, models.heads.risk, models.judges.classifier; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)
