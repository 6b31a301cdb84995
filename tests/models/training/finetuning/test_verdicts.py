from collections import Counter

from hypothesis import example, given, settings
from hypothesis import strategies as st

from models.judges import startup_check
from models.judges.generative import GenerativeJudge
from models.judges.lite import DETAIL_FILE, Lite
from models.policy import load_policy
from models.training.finetuning import verdicts
from models.training.finetuning.verdicts import Sample, SftExampleBuilder, choose
from tests.models.judges.fakes import Oracle

POLICY = load_policy()


def test_examples_are_the_prompts_that_the_judge_sends_and_the_judge_accepts_their_answers():
    sample = Sample("You <b>Dimwit</b>", ("rude",), "file", reason="It insults\nthe reader.")
    verdict, label, reason = SftExampleBuilder(POLICY, "labels", [sample], 0).examples(sample)
    oracle = Oracle(reply=reason.answer)
    lite = Lite(oracle, POLICY, "labels")
    judge = GenerativeJudge("lite", POLICY, lite, startup_check.CheckResult(), writer=lite)
    (ruling,) = judge.judge([startup_check.ExamplePost(sample.text).chunk().item])
    assert [*oracle.chosen, *oracle.generated] == [verdict.prompt, label.prompt, reason.prompt]
    assert (verdict.answer, lite.label_choices[0][label.answer]) == ("Yes", "rude")
    assert ruling.justification.summary == "It insults the reader."
    assert ruling.justification.evidence[0].text == sample.text


def test_a_trained_model_reads_the_detail_that_it_learned(tmp_path):
    oracle = Oracle()
    brief = Lite(oracle, POLICY, "labels").instructions
    oracle.name = str(tmp_path)
    assert Lite(oracle, POLICY, "full").instructions != brief
    (tmp_path / DETAIL_FILE).write_text("labels\n")
    assert Lite(oracle, POLICY, "full").instructions == brief


def test_the_choice_is_balanced_and_leaves_out_the_startup_check():
    sizes = {((), "big"): 500, ((), "small"): 50, (("rude",), "big"): 500, (("threat",), "small"): 5}
    samples = [Sample(f"{key} {at}", *key) for key, size in sizes.items() for at in range(size)]
    leaked = [
        Sample((q.caption or q.text).upper(), q.labels, "leak") for q in startup_check.load_check_posts()
    ]
    chosen = choose(samples + leaked, 80, 0)
    assert Counter((each.labels, each.source) for each in chosen) == dict(
        zip(sizes, (20, 20, 35, 5), strict=True)
    )
    assert chosen == choose(samples + leaked, 80, 0) != choose(samples + leaked, 80, 1)


@settings(max_examples=60)
@given(st.integers(), st.integers(1, 2900), st.integers(1, 2900), st.sampled_from('x"é'))
@example(0, 2900, 27, '"')
def test_what_offends_stays_in_the_chunk_however_a_post_is_varied(seed, size, filler, letter):
    harmful = Sample("a" * size + " dimwit", ("rude",), "file")
    builder = SftExampleBuilder(POLICY, "labels", [harmful, Sample(letter * filler, (), "file")], seed)
    for attempt in range(15):
        builder._seed = (seed, attempt)
        assert "dimwit" in "".join(builder.examples(harmful)[0].prompt.parts)


def test_generated_sentences_keep_to_the_policy(tmp_path):
    (tmp_path / "policy.toml").write_text('[labels.rude]\ndefinition = "Insults."')
    found = verdicts.generated(load_policy(tmp_path / "policy.toml"), ["es"])
    assert {sample.labels for sample in found} == {(), ("rude",)}
