import pytest

from models.policy import DEFAULT_POLICY, load_policy
from streams.errors import Misconfigured

SNAKE = '[labels.snake]\ndefinition = "Shows a snake."\n'
SPIDER = '[labels.spider]\ndefinition = "Shows a spider."\n'


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "policy.toml").write_text(text, encoding)
        return load_policy(tmp_path / "policy.toml")

    return load


def test_a_definition_is_enough_to_add_a_label_that_can_be_cited(load):
    policy = load(DEFAULT_POLICY.read_text() + SNAKE)
    assert list(policy.labels) == [*load_policy().labels, "snake"]
    assert [(rule.id, rule.text) for rule in policy.rules_of("snake")] == [("snake.1", "Shows a snake.")]


def test_the_version_follows_the_content_alone(load):
    version = load(SNAKE + SPIDER).version
    assert load(f"# Pests\r\n{SPIDER}\n\n{SNAKE}", "utf-8-sig").version == version
    assert load(SNAKE + SPIDER + "severity = 1").version != version
    assert load(SNAKE.replace("Shows", "Names") + SPIDER).version != version


def test_a_file_without_actions_keeps_the_version_that_the_first_release_gave_it(load):
    assert load(SNAKE).version == load(SNAKE + 'action = "label"').version == "b630c22d6d4a"


def test_examples_are_shown_to_a_judge_and_change_the_version_but_not_what_a_label_means(load):
    before = load(SNAKE)
    after = load(SNAKE + 'examples = ["my pet\\ncobra"]\ncounterexamples = ["python code"]')
    assert load(SNAKE + "examples = []").version == before.version != after.version
    assert before.same_labels(after) == {"snake"}
    shown = '\n- Earns it: "my pet cobra"\n- Does not earn it: "python code"'
    assert all(after.render(detail) == before.render(detail) + shown for detail in ("labels", "full"))


def test_an_action_changes_the_version_but_not_what_a_label_means(load):
    before, after = load(SNAKE + SPIDER), load(f'{SNAKE}action = "review"\n{SPIDER}action = "off"')
    assert (before.action("snake"), after.action("snake"), after.action("spider")) == (
        "label",
        "review",
        "off",
    )
    assert before.version != after.version
    assert before.same_labels(after) == after.labels.keys() == {"snake"}
    assert "spider" not in after.render()


@pytest.mark.parametrize(
    ("detail", "rationale", "rules"),
    [("labels", False, False), ("rationale", True, False), ("details", False, True), ("full", True, True)],
)
def test_each_level_of_detail_holds_its_parts(detail, rationale, rules):
    policy = load_policy()
    text = policy.render(detail)
    assert all(label.definition in text for label in policy.labels.values())
    for rule in policy.rules.values():
        assert (f"[{rule.id}]" in text) == (rationale if rule.kind == "rationale" else rules)


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("", "labels"),
        (SNAKE + "severity = ", "end of document"),
        (SNAKE + SNAKE, "line 3"),
        (SNAKE + "severity = 6", r"\[labels.snake\].*severity"),
        (SNAKE + 'action = "hide"', r"\[labels.snake\].*action"),
        (SNAKE + 'action = "off"', "at least one label"),
        (SNAKE + 'examples = "hiss"', r"\[labels.snake\].*examples"),
        (SNAKE + 'examples = ["a"]\ncounterexamples = ["a"]', "'a' is both"),
        (SNAKE + "threshold = 90", r"\[labels.snake\].*threshold"),
        (SNAKE + "strikes = { posts = 3 }", r"\[labels.snake\].*days"),
        ('extends = "other.toml"', "extends"),
        (f'trusted = ["ada.test"]\n{SNAKE}', "trusted: 'ada.test' is not a DID.*policy dids"),
        (SNAKE + 'trusted = ["did:plc:a"]', r"\[labels.snake\].*trusted"),
        (SNAKE + "sevrity = 2", r"\[labels.snake\].*sevrity"),
        ('[labels.snake]\ndefinition = " "', r"\[labels.snake\].*definition"),
        (SNAKE.replace("labels.snake", "labels.Snake"), r"\[labels.Snake\].*lower-case"),
        (
            SNAKE + 'rules = { x = "A." }\n' + SPIDER + 'exceptions = { x = "B." }',
            "x is already used in.*snake",
        ),
    ],
)
def test_a_mistake_is_reported_with_its_place(load, text, place):
    with pytest.raises(Misconfigured, match=f"policy.toml: .*{place}"):
        load(text)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(Misconfigured, match=r"absent\.toml"):
        load_policy(tmp_path / "absent.toml")


def test_extends_merges_tables_and_replaces_other_values(load):
    built_in = load_policy()
    assert load('extends = "default"') == built_in
    policy = load(
        'extends = "default"\n[labels.threat]\naction = "off"\n[labels.porn]\nlooks_like = ["a peach"]\n'
        f'[labels.rude.rules]\n"rude.9" = "Sarcasm."\n{SNAKE}'
    )
    assert list(policy.labels) == [*(name for name in built_in.labels if name != "threat"), "snake"]
    assert policy.labels["porn"].looks_like == ("a peach",)
    assert list(policy.labels["rude"].rules) == [*built_in.labels["rude"].rules, "rude.9"]


def test_lists_change_the_version_but_nothing_that_models_read(load):
    plain = load('extends = "default"')
    listed = load(
        f'extends = "default"\ntrusted = ["did:plc:a"]\n[labels.rude]\nwords = ["a"]\n{SNAKE}words = ["b"]'
    )
    assert listed.version != plain.version == plain.for_models.version == listed.for_models.version
    assert listed.exact_only == ("snake",)
    assert load(f'{SNAKE}words = ["b"]\nexamples = ["hiss"]').exact_only == ()


def test_a_keyword_may_be_in_any_letter_case(load):
    policy = load('extends = "Default"\nprofiles = "LABEL"\n[labels.rude]\naction = "Off"')
    assert (policy.profiles, policy.action("rude"), policy.action("threat")) == ("label", "off", "label")
