"""Field names that commit cb5d6e4 wrote to databases, topics, blobs and head files.

A renamed field that has a default raises no error: its stored value is silently lost. To rename one in
code, keep the stored name with `msgspec.field(name=...)`. Classes may be renamed and moved freely.
"""

import pkgutil
import re
from importlib import import_module

import msgspec
import pytest

from tests.support import ROOT

# By the name that each class had at that commit.
FIELDS = {
    # On topics, in the archive, in dead letters and in the media cache.
    "Post": "v uri cid did rev seen_at origin fingerprint attempt text attached langs tags links mentions"
    " self_labels parent root quote media error retries retry_at risk audited embedding models",
    "Media": "kind cid stored alt subtitles sha256 width height duration_s frames audio error caption words"
    " models",
    "Frame": "key at_s embedding resembles",
    "Evidence": "kind text media at_s",
    "Claim": "v post source ruling policy models",
    "Ruling": "verdict cause stage score labels justification",
    "Upload": "v id key cid author text",
    "Account": "v did rev active status",
    "Sketch": "v uri author seen_at risk vectors",
    "DeadLetter": "v pool topic key payload cause at",
    # In the tables `cases`, `bursts` and `heartbeats`.
    "Case": "uri did rev cid deleted_rev origin fingerprint claims revision decision ever_labelled history",
    "Held": "rev source attempt draft",
    "Raised": "id medium since until posts authors growth risk members",
    "Heartbeat": "pool ready taken_per_s sent_per_s capacity_per_s delay_s",
    # In the table `labeler_notes`.
    "State": "publisher started_at backfilled backfill_done holds norms_from retractions",
    "Retraction": "since until model policy label",
    "Announced": "did key values reason_types",
    "Pulse": "at publishing subscribers future_cursor trouble",
    "Subscriber": "agent since cursor",
    "OzoneProgress": "delivered_seq read_from read_ids",
    # In the table `shared`, and in head files.
    "Precedent": "id uri text labels embedding source posted_at expires_at",
    "Correction": "uri media kind caption original frames times",
    "Application": "version at",
    "Head": "name label status revision space quality weights",
    "Card": "base outputs languages lessons policy labels",
    "Subject": "label policy rows threshold apart_from languages scripts media frames",
}


@pytest.fixture(scope="module")
def structs():
    modules = [
        import_module(module.name)
        for package in ("streams", "models", "workers")
        for module in pkgutil.walk_packages([str(ROOT / package)], f"{package}.")
        if not module.name.endswith("__main__")
    ]
    classes = {value for module in modules for value in vars(module).values() if isinstance(value, type)}
    return [each for each in classes if issubclass(each, msgspec.Struct) and each is not msgspec.Struct]


def test_each_stored_record_still_has_a_struct_with_its_field_names(structs):
    known = [set(struct.__struct_encode_fields__) for struct in structs]
    lost = [name for name, fields in FIELDS.items() if not any(set(fields.split()) <= own for own in known)]
    assert lost == []


def test_the_row_of_ozones_progress_keeps_its_name():
    """The released state has every other row of `labeler_notes`, but cannot also publish through Ozone."""
    sources = (path.read_text() for path in (ROOT / "streams/labeler").rglob("*.py"))
    assert any(re.search(r'class OzoneProgress\b|"OzoneProgress"', source) for source in sources)
