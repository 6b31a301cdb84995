"""`skysieve trend` as processes, with the real text models."""

import itertools
import json

from tests.processes import Skysieve, read_lines, write_lines

OFFERS = ("Send bitcoin and get double back", "Free crypto giveaway", "This airdrop doubles your ETH")
STEPS = ("connect your wallet", "claim your coins now", "enter your seed phrase", "tokens are going fast")
SCAMS = [f"{offer}, {step}{end}" for end in "!." for offer, step in itertools.product(OFFERS, STEPS)]
CALM = ("Lovely walk by the river", "My cat is asleep", "The bus is late", "Baking bread", "I paid my rent")


def test_a_campaign_is_found_taught_swept_promoted_and_retired(tmp_path):
    def skysieve(*arguments):
        return json.loads(Skysieve(*arguments, "--state", tmp_path / "state", "--json").finish().stdout)

    def flagged():
        decisions = read_lines(tmp_path / "out.jsonl")
        return {
            d["uri"]: d["verdict"] for d in decisions if "fraud" in {label["val"] for label in d["labels"]}
        }

    calm = [{"id": f"calm-{n}", "text": CALM[n % 5]} for n in range(8 * len(SCAMS))]
    scams = [{"id": f"scam-{n}", "text": text} for n, text in enumerate(SCAMS)]
    rows = [row for n, scam in enumerate(scams) for row in (scam, *calm[8 * n : 8 * n + 8])]  # Spread evenly.
    run = ("run", write_lines(tmp_path / "posts.jsonl", rows), "--output", tmp_path / "out.jsonl")
    skysieve(*run)
    (trend,) = (each for each in skysieve("trend", "list")["trends"] if "scam" in each["examples"][0])
    assert trend["authors"] >= 12
    assert all(uri.startswith("scam-") for uri in trend["examples"])
    assert not flagged()

    examples = write_lines(tmp_path / "examples.jsonl", [{"text": text} for text in SCAMS[:10]])
    matched = skysieve("trend", "teach", "fraud", examples)["lately"]["matched"]
    assert matched >= 0.9 * len(SCAMS)
    assert skysieve("trend", "sweep", "fraud")["matched"] == matched
    assert skysieve("trend", "promote", "fraud")["labelled"] == matched
    skysieve(*run)
    assert len(flagged()) == matched
    assert flagged().items() <= {row["id"]: "violation" for row in scams}.items()
    assert skysieve("trend", "retire", "fraud")["withdrawn"] == matched
