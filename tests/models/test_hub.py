import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor, wait
from hashlib import sha256

import pytest
from huggingface_hub import constants
from huggingface_hub.utils.sha import git_hash

from models.hub import loading, loading_weights
from models.text.encoder import EncoderSpec, load_encoder
from streams.errors import Misconfigured, Unavailable
from tests.models.damage import DAMAGE, truncate, zero
from tests.services import free_port


def test_with_no_network_and_no_cache_the_message_says_what_to_do_before_any_loader_waits(monkeypatch):
    closed = f"http://127.0.0.1:{free_port()}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", closed + "/{repo_id}/{revision}/{filename}")
    with pytest.raises(Misconfigured, match=r"cannot be downloaded.*HF_HUB_OFFLINE=1"), loading("no/model"):
        pytest.fail("the loader was reached")


def test_two_threads_never_load_weights_at_once(tmp_path):
    def load_another():
        with loading_weights(str(tmp_path)):
            return "loaded"

    with ThreadPoolExecutor(1) as thread:
        with loading_weights(str(tmp_path)):
            assert load_another() == "loaded"  # An adapter loads its base model like this.
            other = thread.submit(load_another)
            assert not wait([other], timeout=0.2).done
        assert other.result() == "loaded"


REVISION = "a" * 40
SPEC = EncoderSpec("tiny/bert", REVISION, "vocab.txt", layers=(1,))
load = load_encoder.__wrapped__  # Without its cache.


@pytest.fixture(scope="module")
def tiny_bert(tmp_path_factory):
    from transformers import BertConfig, BertModel

    folder = tmp_path_factory.mktemp("bert")
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    BertModel(BertConfig(vocab_size=8, **sizes)).save_pretrained(folder)
    (folder / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\none\ntwo\nthree\n")
    return folder


@pytest.fixture
def snapshot(tiny_bert, tmp_path, monkeypatch):
    """The model in a cache of the hub's layout, where each file links to a blob named by its hash."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    repo = tmp_path / "hub" / "models--tiny--bert"
    folder = repo / "snapshots" / REVISION
    folder.mkdir(parents=True)
    (repo / "blobs").mkdir()
    for file in tiny_bert.iterdir():
        content = file.read_bytes()
        name = sha256(content).hexdigest() if file.suffix == ".safetensors" else git_hash(content)
        (repo / "blobs" / name).write_bytes(content)
        os.utime(repo / "blobs" / name, (0, 0))  # It was downloaded before anything happened to it.
        (folder / file.name).symlink_to(f"../../blobs/{name}")
    return folder


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "vocab.txt"])
def test_a_damaged_file_in_the_cache_is_named_at_the_start_and_at_a_later_load(snapshot, name, damage):
    assert load(SPEC).encode(["one two"])
    damage(snapshot / name)
    for start in (SPEC.download, lambda: load(SPEC)):
        with pytest.raises(Misconfigured, match=re.escape(f"{snapshot / name} is damaged")):
            start()


def test_deleting_what_the_message_names_leaves_no_damaged_blob_to_be_linked_again(snapshot):
    truncate(snapshot / "model.safetensors")
    with pytest.raises(
        Misconfigured, match=re.escape(f"Delete {(snapshot / 'model.safetensors').resolve()}")
    ):
        SPEC.download()


def test_a_cache_that_was_copied_without_its_links_loads_and_names_a_truncated_file(snapshot, tiny_bert):
    shutil.rmtree(snapshot)
    shutil.copytree(tiny_bert, snapshot)
    assert load(SPEC).encode(["one two"])
    truncate(snapshot / "model.safetensors")
    with pytest.raises(Misconfigured, match=re.escape(str(snapshot / "model.safetensors"))):
        load(SPEC)


def test_a_read_only_cache_is_still_checked(snapshot, tmp_path):
    (tmp_path / "assets").touch()  # So no folder can be made there.
    SPEC.download()
    zero(snapshot / "model.safetensors")
    with pytest.raises(Misconfigured, match="is damaged"):
        SPEC.download()


@pytest.mark.parametrize("name", ["model.safetensors", "config.json"])
def test_a_truncated_file_in_a_folder_is_named(tiny_bert, tmp_path, name):
    from transformers import AutoModel

    folder = shutil.copytree(tiny_bert, tmp_path / "model")
    truncate(folder / name)
    with pytest.raises(Misconfigured, match=re.escape(f"{folder / name} is damaged")), loading(str(folder)):
        AutoModel.from_pretrained(folder)


def test_any_error_of_a_loader_is_the_set_ups_fault_but_a_busy_device_is_not(tmp_path):
    with pytest.raises(Misconfigured, match="bad protobuf"), loading(str(tmp_path)):
        raise Exception("bad protobuf")  # As the tokenizers library and ONNX Runtime do.
    with pytest.raises(Unavailable), loading(str(tmp_path)):
        raise Unavailable("the device is full")
