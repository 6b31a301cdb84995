import pytest
from huggingface_hub import constants

from models.hub import loading
from streams.errors import Misconfigured
from tests.services import free_port


def test_with_no_network_and_no_cache_the_message_says_what_to_do_before_any_loader_waits(monkeypatch):
    closed = f"http://127.0.0.1:{free_port()}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", closed + "/{repo_id}/{revision}/{filename}")
    with pytest.raises(Misconfigured, match=r"cannot be downloaded.*HF_HUB_OFFLINE=1"), loading("no/model"):
        pytest.fail("the loader was reached")
