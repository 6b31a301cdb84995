"""Getting a model's files, or saying how to."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache
from safetensors import SafetensorError

from streams.errors import Misconfigured

REMEDY = (
    "Check the name and the network. For a machine that has none, run the same command once on one that has,"
    " copy ~/.cache/huggingface from there, and set HF_HUB_OFFLINE=1."
)


@contextmanager
def loading(name: str, revision: str | None = None) -> Iterator[None]:
    """Around the calls that read a model from a folder or the Hugging Face Hub."""
    is_folder = Path(name).is_dir()
    try:
        if not (is_folder or try_to_load_from_cache(name, "config.json", revision=revision)):
            _reach(name, revision)
        yield
    except (OSError, ValueError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise Misconfigured(f"model {name}: {cause}." + ("" if is_folder else f" {REMEDY}")) from error


def _reach(name: str, revision: str | None) -> None:
    """One try, where the loaders would wait minutes for a network that is not there."""
    try:
        get_hf_file_metadata(hf_hub_url(name, "config.json", revision=revision))
    except Exception as error:  # Which HTTP library raises depends on the hub's version.
        raise OSError(f"it is no folder, is not in the cache, and cannot be downloaded: {error}") from error
