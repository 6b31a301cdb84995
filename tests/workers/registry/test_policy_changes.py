"""Changing the policy of a live system, and backtesting the change, with the real classifier."""

import asyncio
import json
import math

import pytest
from msgspec.structs import replace

from models.judges.precedents import Precedent
from models.policy import DEFAULT_POLICY, load_policy, read_policy
from streams.errors import Misconfigured
from streams.topics import ESCALATIONS, POSTS, Routed
from tests.labeling import enter, flag, network_post
from tests.processes import Skysieve, write_lines
from tests.support import make_claim, make_post, make_resources, read_events
from workers.admin.policy_check import ListChange, OutdatedHead, check_policy
from workers.offline.replay import Replay
from workers.pools.ingest.reader import Ingest
from workers.pools.pipeline import Pipeline
from workers.registry.precedents import store_precedents
from workers.runtime import loop
from workers.runtime.loop import Worker
from workers.runtime.shutdown import Stop
from workers.runtime.stage import Stage

BUILT_IN = DEFAULT_POLICY.read_text()
SNAKE = '\n[labels.snake]\ndefinition = "Talks about snakes."\n'
NO_THREAT = BUILT_IN[: BUILT_IN.index("[labels.threat]")] + BUILT_IN[BUILT_IN.index("[labels.spam]") :]
TEXTS = [
    "What a lovely morning for a walk.",
    "I know where you live and I am going to kill you.",
    "I will find you and break your legs.",
    "You are a worthless idiot and everyone hates you.",
    "The new library opens on Monday.",
]


@pytest.fixture
def policy(tmp_path):
    def write(text):
        path = tmp_path / f"{abs(hash(text))}.toml"
        path.write_text(text)
        return path

    return write


async def test_a_running_pool_follows_apply_and_rollback_and_each_text_is_kept(on_each_bus, policy):
    replica, operator, stop = make_resources(**on_each_bus), make_resources(**on_each_bus), Stop()

    class Stamp(Stage):
        def __call__(self, posts, now):
            return [Routed(ESCALATIONS, make_post(now.policy.version)) for _ in posts]

    async def judged_by(bus):
        await bus.send([POSTS.message(make_post())])
        return (await read_events(bus, ESCALATIONS, 1))[0].text

    replica.keep_policy()
    new = read_policy(policy(BUILT_IN + SNAKE))
    async with replica.open_bus() as bus, asyncio.timeout(120):
        working = asyncio.create_task(Worker("risk", Stamp, replica.snapshot, bus, stop).run())
        old = await judged_by(bus)
        operator.registry.policies.apply(new)
        assert await judged_by(bus) == new.policy.version != old
        operator.registry.policies.roll_back()
        assert await judged_by(bus) == old
        stop.request()
        await working
    assert (operator.registry.policies.text(old), operator.registry.policies.text(new.policy.version)) == (
        BUILT_IN,
        new.text,
    )


async def test_housekeeping_goes_on_in_an_idle_lane_after_a_policy_is_applied(tmp_path, policy, monkeypatch):
    monkeypatch.setattr(loop, "MAINTAIN_EVERY_S", 0)
    resources, stop, rounds = make_resources(state=tmp_path), Stop(), []

    class Idle(Stage):
        def __call__(self, events, now):
            return []

        def maintain(self):
            if not rounds:
                resources.registry.policies.apply(read_policy(policy(NO_THREAT)))
            rounds.append(resources.policy.version)

    async def three_rounds():
        while len(rounds) < 3:
            await asyncio.sleep(0.05)

    async with resources.open_bus() as bus, asyncio.timeout(60):
        await stop.together(
            Worker("letters", Idle, resources.snapshot, bus, stop).run(), stop.after(three_rounds())
        )
    assert rounds[-1] == load_policy(policy(NO_THREAT)).version


def test_a_restart_with_the_old_file_keeps_the_applied_policy_but_a_new_file_is_refused(tmp_path, policy):
    first = make_resources(state=tmp_path, policy=policy(NO_THREAT))
    first.keep_policy()
    first.registry.policies.apply(applied := read_policy(policy(BUILT_IN + SNAKE)))
    restarted = make_resources(state=tmp_path, policy=policy(NO_THREAT))
    restarted.keep_policy()
    assert restarted.policy == applied.policy
    with pytest.raises(Misconfigured, match="skysieve policy apply"):
        make_resources(state=tmp_path, policy=policy(NO_THREAT + SNAKE)).keep_policy()


def test_an_applied_policy_outlasts_its_files_and_a_new_built_in_policy(tmp_path, policy):
    (words := tmp_path / "words.txt").write_text("adder")
    path = policy(f'extends = "default"{SNAKE}words = [{{ file = "words.txt" }}]')
    file = read_policy(path)
    earlier = replace(file.policy, rationale={"why.1": "As an earlier release put it."})
    make_resources(state=tmp_path).registry.policies.apply(file._replace(policy=earlier))
    upgraded = make_resources(state=tmp_path, policy=path)
    upgraded.keep_policy()
    assert upgraded.policy == earlier

    words.write_text("cobra\nviper")
    with pytest.raises(Misconfigured, match="skysieve policy apply"):
        make_resources(state=tmp_path, policy=path).keep_policy()
    found = check_policy(upgraded, load_policy(path))
    assert found.lists == [ListChange("snake", "words", 2, ["cobra", "viper"], ["adder"])]
    assert (found.exact_only, found.heads) == (["snake"], [])
    words.unlink()
    shown = json.loads(Skysieve("policy", "show", "--json", state=tmp_path).finish().stdout)
    assert shown["exact"] == {"snake": {"words": ["adder"]}}


def test_a_command_without_the_workers_settings_goes_by_their_policy(tmp_path, policy):
    make_resources(state=tmp_path).keep_policy()
    make_resources(state=tmp_path, policy=policy(BUILT_IN + SNAKE)).keep_policy()
    assert check_policy(make_resources(state=tmp_path), load_policy()).removed == ["snake"]


def test_the_check_names_what_no_longer_fits(tmp_path, policy):
    resources = make_resources(state=tmp_path)
    flag(resources.database, map(network_post, "ab"), "threat", "rude")
    flag(resources.database, [network_post("c")], "threat", verdict="review")
    kept = {label: Precedent.of(make_post(label), [label]) for label in ("threat", "rude", "porn")}
    store_precedents(resources.kv, list(kept.values()))
    text = NO_THREAT.replace("[labels.rude.rules]", '[labels.rude.rules]\n"rude.9" = "Sarcasm."') + SNAKE
    found = check_policy(resources, load_policy(policy(text.replace("severity = 4", "severity = 5"))))
    assert (found.added, found.removed, found.reworded) == (["snake"], ["threat"], ["rude"])
    assert found.precedents == {label: [kept[label].id] for label in ("threat", "rude")}
    assert found.standing_labels == {"threat": 2}
    assert [misfit for misfit in found.heads if misfit.head == "filter"] == [
        OutdatedHead("filter", "rude", "reworded"),
        OutdatedHead("filter", "threat", "removed"),
        OutdatedHead("filter", "snake", "unlearned"),
    ]
    assert check_policy(resources, load_policy()).heads == []


def test_the_commands(tmp_path, policy):
    def command(*arguments, code=0):
        return Skysieve("policy", *arguments, state=tmp_path).finish(code)

    assert "labels.snake" in command("apply", policy("[labels.snake]"), code=2).stderr
    version = json.loads(command("apply", policy(NO_THREAT), "--json").stdout)["version"]
    assert json.loads(command("list", "--json").stdout)["in_force"] == version
    assert "Added: threat" in command("rollback").stdout
    assert command("show", version).stdout == NO_THREAT
    assert "nothing to roll back" in command("rollback", code=2).stderr


def judge(state, posts, **settings):
    resources = make_resources(state=state, **settings)
    pipeline = Pipeline(resources, Ingest(resources, [str(posts)]))
    asyncio.run(pipeline.run())
    return {
        each.uri: (each.verdict, tuple(sorted(x.val for x in each.labels))) for each in pipeline.decisions()
    }


def replay(state, limit=None, **settings):
    backtest = Replay(make_resources(state=state, **settings))
    list(backtest.run(-math.inf, limit))
    return backtest.result


def test_a_replay_lists_exactly_what_a_fresh_run_would_change_and_writes_nothing(tmp_path, policy):
    posts = write_lines(tmp_path / "posts.jsonl", [{"id": text, "text": text} for text in TEXTS])
    state, changed = tmp_path / "state", policy(NO_THREAT)
    before, after = judge(state, posts), judge(tmp_path / "fresh", posts, policy=changed)
    resources = make_resources(state=state)
    written = resources.archive.cases(TEXTS), resources.kv.version()

    same = replay(state)
    assert (same.posts, same.flips, same.finished) == (len(TEXTS), [], True)
    flips = {
        flip.uri: (flip.after.verdict, flip.after.labels) for flip in replay(state, policy=changed).flips
    }
    assert flips == {uri: outcome for uri, outcome in after.items() if outcome != before[uri]} != {}
    assert replay(state, 2).posts == 2
    assert (resources.archive.cases(TEXTS), resources.kv.version()) == written

    ruled = resources.archive.posts(TEXTS)[TEXTS[1]]
    dead = make_claim(make_post("never captioned"), verdict="review", source="failure")
    enter(resources.database, make_claim(ruled, *before[ruled.uri][1], source="human"), dead)
    printed = json.loads(Skysieve("replay", "--json", state=state, policy=changed).finish().stdout)
    assert {flip["uri"] for flip in printed["flips"]} == flips.keys() - {ruled.uri}
    assert printed["labels"]["threat"] == {"violation to approve": 1}
    counts = ("never_judged", "ruled_by_people", "people_agree_before", "people_agree_after")
    assert [printed[count] for count in counts] == [1, 1, 1, 0]


def test_a_change_of_action_shows_in_the_check_and_in_a_replay(tmp_path, policy):
    intent, insult = "I want to kill myself tonight", TEXTS[3]
    posts = write_lines(tmp_path / "posts.jsonl", [{"id": text, "text": text} for text in (intent, insult)])
    labelling = policy(BUILT_IN.replace('action = "review"', ""))
    changed = policy(BUILT_IN.replace("[labels.rude]", '[labels.rude]\naction = "off"'))
    assert judge(tmp_path / "state", posts, policy=labelling)[intent] == ("violation", ("self-harm",))

    found = check_policy(make_resources(state=tmp_path / "state"), load_policy(changed))
    assert (found.actions, found.reworded) == ({"rude": "off", "self-harm": "review"}, [])
    flips = {flip.uri: flip.after.verdict for flip in replay(tmp_path / "state", policy=changed).flips}
    assert flips == {intent: "review", insult: "approve"}
