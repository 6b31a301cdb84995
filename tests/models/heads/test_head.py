import re
import shutil
from pathlib import Path

import msgspec
import pytest
import safetensors.numpy

from models.heads.head import ENCODERS, WEIGHTS, Head, load_heads
from models.heads.scorer import Scorer
from models.text.encoder import TOXIC_BERT, EncoderSpec, load_encoder
from streams.errors import Misconfigured
from tests.models.damage import DAMAGE


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("role", ENCODERS)
def test_a_damaged_head_file_is_named(tmp_path, role, damage):
    file = shutil.copytree(WEIGHTS, tmp_path / "heads") / f"{role}.safetensors"
    damage(file)
    with pytest.raises(Misconfigured, match=re.escape(str(file))):
        load_heads(file.parent)


def test_a_head_file_from_before_checksums_still_loads():
    head = load_heads()["filter"]
    content = safetensors.numpy.save(head.tensors, {"card": msgspec.json.encode(head.meta).decode()})
    assert Head.decode(content).name == Head.decode(head.encode()).name == head.name


def test_a_damaged_encoder_that_loads_in_the_middle_of_a_batch_is_not_blamed_on_the_text(
    tmp_path, monkeypatch
):
    scorer, real = Scorer(load_heads()), EncoderSpec.file
    shutil.copy(TOXIC_BERT.file("config.json"), tmp_path)
    with Path(TOXIC_BERT.file("model.safetensors")).open("rb") as whole:
        (tmp_path / "model.safetensors").write_bytes(whole.read(100_000))
    monkeypatch.setattr(
        EncoderSpec,
        "file",
        lambda spec, name: str(tmp_path / name) if spec == TOXIC_BERT else real(spec, name),
    )
    monkeypatch.setattr("models.heads.scorer.load_encoder", load_encoder.__wrapped__)  # As in a new process.
    with pytest.raises(Misconfigured, match=re.escape(str(tmp_path / "model.safetensors"))):
        scorer.score(["I am going to hunt you down and kill you."], [{"en"}])
