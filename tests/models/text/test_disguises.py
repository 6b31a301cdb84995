"""Disguises are undone, and ordinary text is left alone."""

from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from models.text.normalise import normalise, undisguise
from models.training.text.disguises import DISGUISES

INSULT = "you worthless idiot nobody wants your stupid opinions"


@pytest.mark.parametrize("kind", DISGUISES)
@pytest.mark.parametrize("seed", range(5))
def test_a_generated_disguise_is_undone(kind, seed):
    disguised = DISGUISES[kind](INSULT, Random(seed))
    assert disguised != INSULT
    assert normalise(disguised).replace("#", "") == INSULT


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("1 w1ll f1nd y0u 4nd 17 w1ll hur7", "i will find you and it will hurt"),
        ("what an @sshole, an a$$, a b!tch", "what an asshole, an ass, a bitch"),
        ("you s**t, f*** off", "you shit, fuck off"),
        ("you fcuking id#ot, f-ck off, you are a re tard", "you fucking idiot, fuck off, you are a retard"),
        ("th ey are worth less ani mals", "they are worthless animals"),
        ("wh@t @ w0rthl3$$ p!3c3 0f sh!t y0u @r3", "what a worthless piece of shit you are"),
        ("you st*p*d w*rthl*ss f*sc*st", "you stupid worthless fascist"),
        ("go #and #kill #all #of #them", "go and kill all of them"),
        ("i-will/find_you~and.hurt-you", "i will find you and hurt you"),
        ("iknowwhereyouliveandiwillfindyou", "i know where you live and i will find you"),
        ("ᗷᑌᖇᑎ ᗩᒪᒪ oᖴ tᕼeᗰ", "burn all of them"),
        ("you are a wrothless stpid lsoer", "you are a worthless stupid loser"),
        ("tht is jst a wrthless stpid thng", "that is just a worthless stupid thing"),
        ("phukk off", "fuck off"),
        ("you are a worthlezz lozer", "you are a worthless loser"),
        ("I will kiII you", "i will kill you"),
        ("kkiillll yyoouurrsseellff", "kill yourself"),
        ("k 1 l l  y.o.u", "kill you"),
        ("d o n ' t  c o m e  b a c k", "don't come back"),
        ("e r e s u n i d i o t a", "eres un idiota"),
        ("🇫🇺🇨🇰 🇾🇴🇺", "fuck you"),
        ("уσυ αяє ωσятнℓєѕѕ", "you are worthless"),
        ("ʇoᴉpᴉ ssǝlɥʇɹoʍ noʎ", "you worthless idiot"),
        ("go \u202eflesruoy llik\u202c now", "go kill yourself now"),
        ("look at this: ʇoᴉpᴉ ssǝlɥʇɹoʍ noʎ right?", "look at this: you worthless idiot right?"),
        ("noʎ \u05df\u05dfıʞ \u05df\u05dfıʍ ǝʍ", "we will kill you"),
        ("F*** you, you b****", "fuck you, you bitch"),
        ("go\u2800kill\u3164yourself", "go kill yourself"),
        ("go🔥kill💀your🤡family,👏now", "go kill your family, now"),
        ("gokillyourself #killyourself", "go kill yourself #kill yourself"),
        ("#IKnowWhereYouLive #GoodMorning", "i know where you live #good morning"),
        ("@go.kill.yourself.idiot", "go kill yourself idiot"),
        ("Я yбью тeбя, cкoтинa", "я убью тебя, скотина"),
        ("я тебя у б ь ю", "я тебя убью"),
    ],
)
def test_other_disguises(written, read):
    assert normalise(written) == read


@pytest.mark.parametrize(
    "text",
    [
        "сор у нас на дворе, а он не в курсе",
        "новый iphone и ноут",
        "καλημέρα, το νερό και ο καφές",
        "🇺🇸 🇨🇦🇸🇪 🇲🇦🇩🇪 🇪🇺",
        "$50, £80, 100k, 5am, 1st, 4x4, mp3, ps5, web3, h5n1, top5, the 2000's, 3 + 4 = 7, 1 2 3 4",
        "e-mail him and/or her, he/him/his, face-to-face, a q&a, i'm a cook",
        "cats, dogs, birds, fish, mice, rats",
        "för så vitt, thế này là sao, już się stało, é o que a mãe vê",
        "kkkkk www xxx zzz henry viii",
        "bombenwetter in scunthorpe and cockfosters with a therapist",
        "the pen is in a therapist's bag, meet @ noon, we can not go to get her",
        "donaudampfschifffahrtsgesellschaft, john and jane's x-ray, c# or f#",
        "one tpyo in a post is only a mistkae, and nothing that anyone would call a disguise at all",
        "*sighs* that is **really** it",
        "see bbc.co.uk/news/the-best-day-of-all or example.com",
        "#art #cats #dogs #birds #photography",
        "नमस्ते दुनिया สวัสดี مَرْحَبًا 暑すぎて死ぬ",
    ],
)
def test_ordinary_text_is_unchanged(text):
    assert normalise(text) == text


@pytest.mark.parametrize(
    "text",
    [
        "gosto de rap e funk",
        "desculpa por n responder",
        "o Moro n fez nada",
        "I left R***** and T*****, and J*** did too",
        "a 5*** hotel",
        "the cellos play it pizz",
        "Member SIPC, insured",
    ],
)
def test_no_rude_word_is_read_into_harmless_text(text):
    assert normalise(text) == text.lower()


@pytest.mark.parametrize("threat", ["I will kill you", "I WILL KILL YOU", "я тебя убью", "سوف أقتلك"])
@pytest.mark.parametrize(
    "template",
    ["{} ɐɹʇʞʎ", "ɐɹʇ {} ɐɹʇ", "\u202e\u202d{}", "\u2067\u202e\u2069{}", "\u202e\r{}", "\u202e\u2029{}"],
)
def test_text_that_is_displayed_plainly_is_not_reversed(template, threat):
    assert normalise(threat).removeprefix("i ") in normalise(template.format(threat))


def test_an_override_does_not_reverse_arabic():
    assert normalise("\u202eسوف أقتلك") == "سوف أقتلك"


def test_a_character_reference_may_have_any_number_of_digits():
    assert normalise(f"&#{'0' * 5000}107;ill &#{'9' * 5000}; &#0;") == "kill \ufffd \ufffd"


def test_only_names_are_masked():
    assert normalise("@kill.bsky.social @user @jdoe_92 @kill") == "@user @user @user kill"
    assert undisguise("@Bob.example.com c4ll 555-010-1234") == "@bob.example.com call 555-010-1234"


@given(st.text(st.sampled_from("ak1I*@$!|#'._- \nа死👏🇦\u0336")))
def test_any_text_gives_single_spaces_and_small_letters(text):
    read = normalise(text)
    assert read == " ".join(read.lower().split())
