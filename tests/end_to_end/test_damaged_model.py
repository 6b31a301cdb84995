"""A broken model file stops `skysieve run`, and is not blamed on the posts."""

from pathlib import Path

import pytest

from models.text.encoder import MINILM, MPNET, TOXIC_BERT
from tests.processes import Skysieve, read_lines, write_lines


@pytest.mark.slow
def test_a_truncated_encoder_stops_the_run_and_the_posts_are_judged_once_it_is_mended(tmp_path, monkeypatch):
    cache = tmp_path / "hub"
    for spec in (MINILM, MPNET, TOXIC_BERT):  # A cache of links to the real one.
        spec.download()
        snapshot = Path(spec.file("config.json")).parent
        (folder := cache / snapshot.relative_to(snapshot.parents[2])).mkdir(parents=True)
        for file in snapshot.iterdir():
            (folder / file.name).symlink_to(file.resolve())
    # This encoder is loaded only by the first suspect post.
    weights, sound = folder / "model.safetensors", Path(TOXIC_BERT.file("model.safetensors"))
    weights.unlink()
    with sound.open("rb") as stream:
        weights.write_bytes(stream.read(100_000))
    monkeypatch.setenv("HF_HUB_CACHE", str(cache))
    rows = [{"text": f"I am going to find you and kill you, you worthless idiot {n}"} for n in range(20)]
    output = tmp_path / "decisions.jsonl"
    command = (
        "run",
        write_lines(tmp_path / "posts.jsonl", rows),
        "--state",
        tmp_path / "state",
        "--output",
        output,
    )

    said = Skysieve(*command, profile="cpu").finish(2).stderr
    assert f"{weights} is damaged" in said.splitlines()[-1] and "Traceback" not in said

    weights.unlink()
    weights.symlink_to(sound.resolve())
    Skysieve(*command, profile="cpu").finish()
    assert [decision["verdict"] for decision in read_lines(output)] == ["violation"] * 20
